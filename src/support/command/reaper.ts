// What a guard turns into when its owner has died or frozen. See guard.ts.
import { stopTree } from './process-tree.js';

const [run = '', graceMs, pid] = process.argv.slice(2);

// Killing our own group last ends the guard's timers, and closes the sockets that have kept the lock.
void stopTree({ run, pid: pid === undefined ? undefined : Number(pid) }, Number(graceMs)).finally(() =>
  process.kill(0, 'SIGKILL'),
);
