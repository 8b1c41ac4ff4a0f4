// What a keeper's guard turns into when the keeper has died or frozen. See support/command/guard.ts.
import { GUARDED_DESCRIPTOR } from '../../support/command/guard.js';
import { liveProcesses } from '../../support/command/process-tree.js';
import { Descriptor } from './descriptor.js';
import { stopHolders } from './stop-sharers.js';

const [graceMs, keeper] = process.argv.slice(2).map(Number);
const [own] = liveProcesses([process.pid]);

// Killing our own group last ends the guard's timers, and closes the sockets that have kept the lock.
void Descriptor.open(GUARDED_DESCRIPTOR)
  .then((descriptor) => stopHolders(descriptor, graceMs!, ({ pid, group }) => pid === keeper || group === own!.group))
  .finally(() => process.kill(0, 'SIGKILL'));
