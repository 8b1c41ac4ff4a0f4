import type { Config } from '../config/config.js';
import { ioTimeoutMs } from '../config/environment.js';
import type { Database } from '../db/database.js';
import { ruleBacklogs, unfinishedWork } from '../rules/backlog.js';
import { PRESENCE_EVERY_MS } from '../rules/presence.js';
import { linkedController, unlessAborted } from '../support/async.js';
import { formatDuration } from '../support/format-duration.js';
import { now, pause } from '../support/time.js';
import { assertScanned } from '../watch/watcher.js';
import { Agent } from './agent.js';
import type { DaemonSignals } from './daemon.js';
import type { Log } from './log.js';

export interface OnceSummary {
  succeeded: number;
  failed: number;
  /** Files that are unreadable, locked, still changing or of a paused rule, and retries that are not due for a while. */
  left: number;
  pausedRules: string[];
  durationMs: number;
}

/** How long files that keep changing or stay locked are waited for, when nothing else gets done. */
const TIMEOUT_MS = 60_000;
const POLL_MS = 40;
const PROGRESS_MS = 250;

/** Scans, lets files settle and finishes the work, until a scan finds nothing more: one rule may feed another. */
export async function runOnce(
  config: Config,
  database: Database,
  log: Log,
  signals: Omit<DaemonSignals, 'onReload'>,
): Promise<OnceSummary> {
  const started = now();
  const agent = new Agent(config, database, { log, daemon: false });
  const ended = linkedController(signals.stop, agent.failed);
  let left = 0;
  let pausedRules: string[] = [];
  try {
    left = await unlessAborted(workUntilQuiet(agent, ended.signal), ended.signal);
    pausedRules = agent.runningRules.flatMap(({ known, context }) => (context.control.isPaused ? known.name : []));
  } catch (error) {
    if (!signals.stop.aborted) throw error;
  } finally {
    ended.abort();
    await agent.stop(signals.hurry);
    if (process.stderr.isTTY) process.stderr.write('\r\x1b[K');
  }
  return { ...agent.services.events.totals, left, pausedRules, durationMs: now() - started };
}

export function describeSummary({ succeeded, failed, left, pausedRules, durationMs }: OnceSummary): string {
  const counts = `${succeeded} done, ${failed} failed${left > 0 ? `, ${left} left for later` : ''} in ${formatDuration(durationMs)}`;
  return [counts, ...pausedRules.map((name) => `rule ${name} is paused, and pathlock status says why`)].join('; ');
}

async function workUntilQuiet(agent: Agent, ended: AbortSignal): Promise<number> {
  let checkedAt = -Infinity;
  let shownAt = 0;
  const checkShares = async (): Promise<void> => {
    if (now() - checkedAt < PRESENCE_EVERY_MS) return;
    const [trouble] = (await agent.reconcile(ioTimeoutMs())).troubles;
    if (trouble) throw trouble.error;
    checkedAt = now();
  };

  const { rules } = agent.config;
  const longestWaitMs = Math.max(...rules.map(({ stableForMs, action }) => stableForMs + action.quietForMs));
  let left = 0;
  // The limit on rounds ends the run when a file never stops changing. No chain of rules needs more rounds.
  for (let round = 0; round < rules.length + 3; round++) {
    await checkShares();
    for (const runner of agent.runners) {
      await runner.upkeep.finishRecords({ all: true });
      await runner.upkeep.lookForLateWrites({ all: true });
    }
    const scans = await Promise.all(
      agent.runners.flatMap((runner) => runner.runningRules.map((running) => runner.scan(running))),
    );
    scans.forEach(assertScanned);
    if (round > 0 && scans.every(({ changes }) => changes === 0)) break;

    for (let progress = { count: -1, at: 0 }; ; await pause(POLL_MS, ended)) {
      ended.throwIfAborted();
      await checkShares();
      const work = await unfinishedWork(agent.services.database, idsOf(agent, { paused: false }));
      const { succeeded, failed } = agent.services.events.totals;
      if (progress.count !== succeeded + failed) progress = { count: succeeded + failed, at: now() };
      left = work.delayed;
      if (!work.active && !work.dueSoon) break;
      if (!work.active && now() - progress.at > longestWaitMs + TIMEOUT_MS) return left;
      if (process.stderr.isTTY && now() - shownAt > PROGRESS_MS) {
        shownAt = now();
        await showProgress(agent);
      }
    }
  }
  const paused = await ruleBacklogs(agent.services.database, idsOf(agent, { paused: true }));
  return paused.reduce((sum, { pending, delayed }) => sum + pending + delayed, left);
}

function idsOf({ runningRules }: Agent, { paused }: { paused: boolean }): number[] {
  return runningRules.flatMap(({ known, context }) => (context.control.isPaused === paused ? known.id : []));
}

async function showProgress(agent: Agent): Promise<void> {
  const { succeeded, failed } = agent.services.events.totals;
  const backlogs = await ruleBacklogs(agent.services.database, idsOf(agent, { paused: false }));
  const sum = (state: 'running' | 'pending' | 'delayed'): number =>
    backlogs.reduce((total, backlog) => total + backlog[state], 0);
  process.stderr.write(
    `\r\x1b[K${succeeded} done, ${failed} failed, ${sum('running')} running, ${sum('pending') + sum('delayed')} waiting`,
  );
}
