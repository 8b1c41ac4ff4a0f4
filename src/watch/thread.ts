// The program of the thread that watches one share. A slow scan or a hung mount holds up nothing but it.
import { parentPort, workerData } from 'node:worker_threads';
import type { Command, WatchSetup } from './protocol.js';
import { RuleWatch } from './rule-watch.js';

async function start({ share, selections, hints }: WatchSetup): Promise<void> {
  // A single pass takes no hints, and so need not load chokidar. Commands wait in the port until there is a listener.
  const HintsClass = hints ? (await import('./hints.js')).Hints : undefined;
  const watches = selections.map(
    (selection, rule) => new RuleWatch(share, rule, selection, HintsClass, (report) => parentPort?.postMessage(report)),
  );
  parentPort?.on('message', (command: Command) => void watches[command.rule]?.handle(command));
}

void start(workerData as WatchSetup);
