import type { ApiServer } from '../api/server.js';
import type { Config } from '../config/config.js';
import { loadAgentConfig } from '../config/load.js';
import type { Database } from '../db/database.js';
import { PRESENCE_EVERY_MS } from '../rules/presence.js';
import { loadHandler } from '../rules/load-handler.js';
import { WakeSignal, linkedController, onAbort, unlessAborted } from '../support/async.js';
import { explain, hasCode } from '../support/errors.js';
import { plural, printable } from '../support/text.js';
import { now } from '../support/time.js';
import { Agent } from './agent.js';
import type { Log } from './log.js';
import { Systemd } from './systemd.js';

export interface DaemonSignals {
  /** Finish the running jobs and exit. */
  stop: AbortSignal;
  /** Do not wait for them. */
  hurry: AbortSignal;
  onReload: (reload: () => void) => void;
}

const WAITING_MS = 500;
const FAILOVER_MS = 5000;

/** Runs until it is stopped. It waits for a database or a share that is not there, and rejects for a wrong set-up. */
export async function runDaemon(config: Config, database: Database, log: Log, signals: DaemonSignals): Promise<void> {
  const metrics = config.metrics && new (await import('./metrics.js')).Metrics();
  const agent = new Agent(config, database, { log, metrics, daemon: true });
  const systemd = new Systemd(log);
  const ended = linkedController(signals.stop, agent.failed).signal;
  const wakeSignal = new WakeSignal();
  let reloadWanted = false;
  let hasWorked = false;
  let refusedSince: number | undefined;
  let status = '';
  let api: ApiServer | undefined;
  signals.onReload(() => {
    reloadWanted = true;
    wakeSignal.wake();
  });
  onAbort(ended, () => wakeSignal.wake());

  try {
    if (config.metrics) await metrics?.serve(config.metrics, agent);
    if (config.api) {
      const { ApiServer } = await import('../api/server.js');
      api = await ApiServer.start({
        ...config.api,
        runtime: agent.runtime,
        claimants: agent.services.claimants,
        mode: 0o660,
        log: { error: (message) => log.write('error', 'api.error', message) },
      });
      log.write('info', 'api.listening', `listening on ${config.api.socket}`);
    }
    log.write(
      'info',
      'agent.started',
      `started with ${plural(config.rules.length, 'rule')} and the database ${database.address.label}`,
    );
    // Ready does not wait for the database or the mounts: that would hold up the boot, and the agent waits for them.
    void systemd.notify('READY=1');
    while (!ended.aborted) {
      if (reloadWanted) {
        reloadWanted = false;
        void systemd.notify('RELOADING=1');
        await unlessAborted(reload(agent), ended).catch(
          (error: unknown) =>
            ended.aborted || log.write('error', 'config.refused', `keeping the old config: ${explain(error)}`),
        );
        void systemd.notify('READY=1');
      }
      try {
        await unlessAborted(agent.reconcile(), ended);
        hasWorked = true;
      } catch (error) {
        if (ended.aborted) break;
        const isRefusal = hasCode(error, 'UNSAFE_DATABASE', 'BAD_CONFIG');
        if (isRefusal) refusedSince ??= now();
        // If the database was accepted earlier, a refusal now is most likely a failover in progress, so we wait.
        const mayPass = hasWorked || (hasCode(error, 'UNSAFE_DATABASE') && now() - refusedSince! < FAILOVER_MS);
        if (isRefusal ? !mayPass : !hasCode(error, 'DATABASE_UNREACHABLE')) throw error;
        agent.services.databaseState(error);
      }
      const troubles = agent.troubles();
      const current = printable(troubles.join('; ')) || `running ${plural(agent.runningRules.length, 'rule')}`;
      if (current !== status) void systemd.notify(`STATUS=${(status = current)}`);
      await wakeSignal.wait(troubles.length > 0 ? WAITING_MS : PRESENCE_EVERY_MS);
    }
    agent.failed.throwIfAborted();
  } finally {
    void systemd.notify('STOPPING=1');
    if (signals.stop.aborted) log.write('info', 'agent.stopping', 'stopping once the running jobs have finished');
    await agent.stop(signals.hurry, api?.close(agent.config.drainTimeoutMs, signals.hurry));
    metrics?.close();
    await systemd.close();
    if (signals.stop.aborted) log.write('info', 'agent.stopped', 'stopped');
  }
}

/** Everything that can be wrong with the new config shows before any of it is applied. */
async function reload(agent: Agent): Promise<void> {
  const { log } = agent.services;
  const old = agent.config;
  const config = loadAgentConfig(old.file, { serves: true });
  await Promise.all(config.rules.map(loadHandler));
  await agent.adopt(config);
  log.level = config.logLevel;
  log.write('info', 'config.reloaded', `reloaded ${config.file}`);
  const fixed = ({ database, databaseFile, metrics, api, concurrency }: Config): string =>
    JSON.stringify([database, databaseFile, metrics, api, concurrency]);
  if (fixed(config) !== fixed(old))
    log.write(
      'warn',
      'config.needs_restart',
      'a change to database, databaseFile, metrics, api or the overall concurrency takes a restart',
    );
}
