import { setFlagsFromString } from 'node:v8';
import { runDaemon } from '../../agent/daemon.js';
import { dryRun } from '../../agent/dry-run.js';
import { Log } from '../../agent/log.js';
import { describeSummary, runOnce } from '../../agent/once.js';
import { configFile } from '../../config/environment.js';
import { loadAgentConfig } from '../../config/load.js';
import { Database } from '../../db/database.js';
import { loadHandler } from '../../rules/load-handler.js';
import { ignore } from '../../support/async.js';
import { plural } from '../../support/text.js';
import type { DatabaseFlags } from '../options.js';
import { say } from '../output.js';
import { trapSignals } from '../signals.js';

export async function agent(flags: DatabaseFlags & { once?: boolean; dryRun?: boolean }): Promise<number> {
  let reload = ignore;
  const serves = !flags.once && !flags.dryRun;
  if (serves) process.on('SIGHUP', () => reload());
  const config = loadAgentConfig(configFile(flags.config), { serves });
  const database = await Database.find({ database: flags.database, config: config.file });
  if (flags.dryRun) {
    const count = await dryRun(config, database, (line) => void say(line).catch(ignore));
    await say(`dry run: ${plural(count, 'job')} would run`);
    return 0;
  }

  // V8 would let a burst grow the heap by some 50 MB that a daemon then keeps.
  setFlagsFromString('--semi-space-growth-factor=1');
  setFlagsFromString('--heap-growing-percent=30');
  await Promise.all(config.rules.map(loadHandler));
  // A log that nobody reads any more is no reason to stop working.
  process.stderr.on('error', ignore);
  const log = new Log(config.logLevel);
  const signals = trapSignals(flags.once ? undefined : ['SIGTERM', 'SIGINT']);
  if (!flags.once) {
    await runDaemon(config, database, log, { ...signals, onReload: (listener) => (reload = listener) });
    return 0;
  }
  const summary = await runOnce(config, database, log, signals);
  await say(describeSummary(summary));
  signals.stop.throwIfAborted();
  return summary.failed + summary.left > 0 ? 1 : 0;
}
