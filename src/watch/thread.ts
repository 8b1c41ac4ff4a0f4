// The program of the thread that watches one share. A slow scan or a hung mount holds up nothing but it.
import { parentPort, workerData } from 'node:worker_threads';
import type { Command, WatchSetup } from './protocol.js';
import { RuleWatch } from './rule-watch.js';

const { share, selections, hints } = workerData as WatchSetup;
const watches = selections.map(
  (selection, rule) => new RuleWatch(share, rule, selection, hints, (report) => parentPort?.postMessage(report)),
);

parentPort?.on('message', (command: Command) => void watches[command.rule]?.handle(command));
