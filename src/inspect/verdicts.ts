import { Selector } from '../config/selection.js';
import type { Database } from '../db/database.js';
import { statAtPath } from '../files/lookups.js';
import { DETACHED, STAGING_FOLDER } from '../files/protocol/layout.js';
import type { OpenShare } from '../files/open-share.js';
import { describeWaitFor } from '../rules/absent-rules.js';
import { openDelivery } from '../rules/bundle-version.js';
import { readDeparture, readTrace, type Trace } from '../rules/history/queries.js';
import { findTurn, INCOMPLETE, type Turn } from '../rules/order/turns.js';
import type { KnownRule } from '../rules/registry.js';
import { findSetAside, type SetAside } from '../rules/set-aside-table.js';
import type { Version } from '../rules/version.js';
import { relativeTo } from '../share/paths.js';
import { hasCode } from '../support/errors.js';
import { formatDuration } from '../support/format-duration.js';

// What one rule has done with one file, or is waiting for.

const DISMISSED = 'and has been dismissed; pathlock retry --force tries again';

export interface Verdict {
  verdict: string;
  /** More lines, such as what a failed command printed. */
  detail?: string | undefined;
}

/** `absent` has the rules that also take the file, and that no agent runs. */
export async function judge(
  share: OpenShare,
  rule: KnownRule,
  relative: string,
  absent: KnownRule[],
): Promise<Verdict> {
  const { database } = share;
  const selector = new Selector(rule.selection);
  const rejection = selector.whyNotSelected(relativeTo(rule.selection.watch, relative)!);
  if (rejection) return { verdict: `not taken: ${rejection}` };

  const trace = await readTrace(database, rule.id, relative);
  let version: Version | undefined;
  try {
    version = await openDelivery(share, selector, relative);
  } catch (error) {
    if (hasCode(error, 'SHARE_HUNG')) throw error;
    return (trace && judgeJob(trace)) ?? { verdict: 'this user cannot read it' };
  }
  if (!version && trace?.intent?.kind === 'take') {
    return {
      verdict: `on its way out, and meanwhile in ${STAGING_FOLDER}/${trace.intent.id}${DETACHED}`,
      detail: trace.job?.error ?? undefined,
    };
  }
  const turn = rule.selection.order && (await findTurn(database, rule.id, relative));
  const blocks = turn && turn.own === turn.head ? '; the files behind it in its group wait' : '';
  const noting = ({ verdict, detail }: Verdict): Verdict => ({ verdict: verdict + blocks, detail });
  if (!version && selector.takesFolders && (await statAtPath(share.tree, relative)))
    return { verdict: 'not taken: the rule takes folders only' };
  if (!version) return noting(await judgeAbsent(database, rule, relative));
  try {
    if (version.awaited) return noting({ verdict: `awaiting ${version.awaited}` });
    if (turn && !turn.own.isFailed) return judgeTurn(turn.own, turn.head);
    const isSeen = trace?.seen === version.signature;
    const ofJob = isSeen ? judgeJob(trace) : undefined;
    if (ofJob) return ofJob;
    const isFinished =
      trace?.outcome && (isSeen || (await version.isAmong([trace.digest, trace.rewritten]).catch(() => false)));
    if (isFinished) return noting(judgeFinished(rule, trace, absent));
    const ageMs = Date.now() - version.content.stat.ctimeMs;
    if (ageMs < rule.selection.stableForMs)
      return { verdict: `still changing: it has to stay as it is for ${formatDuration(rule.selection.stableForMs)}` };
    return {
      verdict: `${trace?.outcome ? 'changed since it was last handled, and this version is ' : ''}not seen yet: the next scan will find it`,
    };
  } finally {
    await version.close();
  }
}

function judgeJob({ job }: Trace): Verdict | undefined {
  if (!job || job.status === 'done') return undefined;
  const { status, attempts, error, dueInMs } = job;
  const detail = error ?? undefined;
  if (status === 'running') return { verdict: `running now (attempt ${Math.max(attempts, 1)})` };
  if (status === 'failed') return { verdict: `failed after ${attempts} attempts; pathlock retry tries again`, detail };
  if (status === 'dismissed') return { verdict: `failed, ${DISMISSED}`, detail };
  const when = dueInMs !== null && dueInMs > 0 ? `in ${formatDuration(dueInMs)}` : 'now';
  if (attempts > 0) return { verdict: `attempt ${attempts} failed; the next is due ${when}`, detail };
  if (error !== null) return { verdict: 'queued, and put off', detail };
  return { verdict: when === 'now' ? 'queued' : `still changing, or settling: it runs ${when} if it stays as it is` };
}

function judgeTurn(own: Turn, head: Turn): Verdict {
  const state = ({ isFailed, reason, readyInMs }: Turn): string => {
    if (isFailed) return 'has failed: mend it, retry it, dismiss it or delete it';
    if (reason === INCOMPLETE) return 'is incomplete';
    if (readyInMs <= 0) return 'is running, or about to run';
    return reason === null ? 'is still changing, or settling' : `is put off for ${formatDuration(readyInMs)}`;
  };
  const verdict =
    own === head
      ? `first in its group, and ${state(own)}`
      : `waiting for its turn; the first in its group, ${head.path}, ${state(head)}`;
  return { verdict, detail: head.reason ?? undefined };
}

function judgeFinished(
  { selection }: KnownRule,
  { outcome, host, finishedAt, error, isDismissed }: Trace,
  absent: KnownRule[],
): Verdict {
  const when = finishedAt ? ` at ${finishedAt.toISOString()} on ${host}` : '';
  if (outcome === 'failed')
    return {
      verdict: `failed${when}${isDismissed ? `, ${DISMISSED}` : '; pathlock retry tries again'}`,
      detail: error ?? undefined,
    };
  if (outcome === 'skipped') return { verdict: "not taken: it was there before the rule, or is the rule's own output" };
  if (selection.batch) return { verdict: `done: counted towards a run for its folder${when}` };
  if (selection.onSuccess !== 'keep' && absent.length > 0)
    return { verdict: `done${when}; it stays until ${describeWaitFor(absent.map(({ name }) => name))}` };
  return {
    verdict: `done${when}${selection.onSuccess === 'keep' ? '' : '; it stays until the other rules that take it have succeeded too'}`,
  };
}

export function judgeSetAside({ path: from, movedTo, error, host, at, state }: SetAside): Verdict {
  const next =
    state === 'failed'
      ? 'pathlock retry brings it back'
      : `${state === 'dismissed' ? 'it has been dismissed' : 'a later delivery has succeeded'}, so only pathlock retry --force brings it back`;
  return {
    verdict: `failed at ${at.toISOString()} on ${host}, and moved from ${from} to ${movedTo}; ${next}`,
    detail: error,
  };
}

/** Tells of the latest delivery, and then of a failure before it. */
async function judgeAbsent(database: Database, { id, selection }: KnownRule, relative: string): Promise<Verdict> {
  const [aside, left] = await Promise.all([
    findSetAside(database, id, 'path', relative),
    readDeparture(database, id, relative),
  ]);
  if (aside && (!left || (aside.state === 'failed' && aside.at > left.at))) return judgeSetAside(aside);
  if (left) {
    return {
      verdict: `done at ${left.at.toISOString()} on ${left.host}, and ${left.movedTo === null ? 'deleted' : `moved to ${left.movedTo}`}`,
      detail: aside && `another delivery ${judgeSetAside(aside).verdict}`,
    };
  }
  return {
    verdict: `not taken: it is not there${selection.onSuccess === 'keep' ? '' : ', and was not handled in the last week'}`,
  };
}
