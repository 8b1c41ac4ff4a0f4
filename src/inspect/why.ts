import path from 'node:path';
import { Selector } from '../config/selection.js';
import type { Database } from '../db/database.js';
import { DETACHED, STAGING_FOLDER } from '../files/commit/layout.js';
import type { OpenShare } from '../files/open-share.js';
import { describeUse, listLockUsers } from '../locks/holders.js';
import { absentRuleIds, alsoTakes, describeWaitFor } from '../rules/absent-rules.js';
import { openDelivery } from '../rules/bundle-version.js';
import { readDeparture, readTrace, type Trace } from '../rules/history/queries.js';
import { findTurn, INCOMPLETE, type Turn } from '../rules/order/turns.js';
import { isLive, listAgents } from '../rules/presence.js';
import { type KnownRule, knownRules } from '../rules/registry.js';
import { findSetAside, type SetAside } from '../rules/set-aside-table.js';
import type { Version } from '../rules/version.js';
import { keyOf } from '../share/key.js';
import { statIfThere } from '../share/locate.js';
import { childOf, relativeTo, splitPath } from '../share/paths.js';
import { formatDuration } from '../support/time.js';
import { describeOverdue } from './feed-warnings.js';

export interface Explanation {
  /** About the file itself. */
  notes: string[];
  rules: { name: string; verdict: string; detail?: string | undefined }[];
}

type Verdict = Omit<Explanation['rules'][number], 'name'>;

/** Why a file has or has not been handled. It needs no config: agents record what their rules select. */
export async function explainPath(share: OpenShare, database: Database, given: string): Promise<Explanation> {
  const { root, id: shareId } = share.info;
  const folder = await share.io.call('locate', `${path.dirname(given)}/.`).catch(() => undefined);
  const relative =
    folder === undefined || statIfThere(given)?.isDirectory()
      ? await share.io.call('locate', given)
      : childOf(folder, path.basename(given));
  const [rules, agents, users] = await Promise.all([
    knownRules(database, shareId),
    listAgents(database),
    listLockUsers(database, [keyOf(shareId, relative)]),
  ]);
  const file = childOf(root, relative);
  const stats = statIfThere(file);
  const explanation: Explanation = {
    notes: users.map((user) => `${user.state === 'holding' ? 'locked' : 'awaited'} by ${describeUse(user)}`),
    rules: [],
  };
  const isBundle =
    stats?.isDirectory() && rules.some(({ selection }) => selection.unit && selection.watch === splitPath(relative)[0]);
  if (stats && !stats.isFile() && !isBundle) {
    explanation.notes.push(
      stats.isDirectory()
        ? 'it is a folder: ask about a file in it'
        : 'it is not a regular file, so no rule follows or opens it',
    );
    return explanation;
  }
  if (!stats) explanation.notes.push('there is no such file now');

  const absentIds = absentRuleIds(agents);
  const absent = rules.filter(({ id }) => absentIds.has(id));
  for (const rule of rules.filter(
    ({ selection }) => relativeTo(selection.watch, relative) && (!isBundle || selection.unit),
  )) {
    const isRun = agents.some((agent) => isLive(agent) && agent.rules.some(({ id }) => id === rule.id));
    const { verdict, detail } = await judge(
      share,
      database,
      rule,
      relative,
      absent.filter((other) => alsoTakes(rule, other, relative)),
    );
    const overdue = isRun && !stats && describeOverdue(rule);
    if (overdue) explanation.notes.push(overdue);
    explanation.rules.push({
      name: rule.name,
      verdict: isRun || /^(done|not taken)/.test(verdict) ? verdict : `${verdict} (no agent runs this rule now)`,
      detail,
    });
  }
  for (const { id, name } of rules) {
    const aside = await findSetAside(database, id, 'moved_to', relative);
    if (aside) explanation.rules.push({ name, ...judgeSetAside(aside) });
  }
  if (explanation.rules.length === 0) explanation.notes.push('no rule watches its folder: no agent has run with one');
  return explanation;
}

async function judge(
  share: OpenShare,
  database: Database,
  rule: KnownRule,
  relative: string,
  absent: KnownRule[],
): Promise<Verdict> {
  const selector = new Selector(rule.selection);
  const rejection = selector.whyNotSelected(relativeTo(rule.selection.watch, relative)!);
  if (rejection) return { verdict: `not taken: ${rejection}` };

  const trace = await readTrace(database, rule.id, relative);
  let version: Version | undefined;
  try {
    version = await openDelivery(share, selector, relative);
  } catch {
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
  if (!version && selector.takesFolders && statIfThere(childOf(share.info.root, relative)))
    return { verdict: 'not taken: the rule takes folders only' };
  if (!version) return noting(await judgeAbsent(database, rule, relative));
  try {
    if (version.awaited) return noting({ verdict: `awaiting ${version.awaited}` });
    if (turn && !turn.own.isFailed) return judgeTurn(turn.own, turn.head);
    const isSeen = trace?.seen === version.signature;
    const ofJob = isSeen ? judgeJob(trace) : undefined;
    if (ofJob) return ofJob;
    const isFinished =
      trace?.outcome && (isSeen || [trace.digest, trace.rewritten].includes(await version.digest().catch(() => '')));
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
  const when = dueInMs !== null && dueInMs > 0 ? `in ${formatDuration(dueInMs)}` : 'now';
  if (attempts > 0) return { verdict: `attempt ${attempts} failed; the next is due ${when}`, detail };
  if (error !== null) return { verdict: 'queued, and put off', detail };
  return { verdict: when === 'now' ? 'queued' : `still changing, or settling: it runs ${when} if it stays as it is` };
}

function judgeTurn(own: Turn, head: Turn): Verdict {
  const state = ({ isFailed, reason, readyInMs }: Turn): string => {
    if (isFailed) return 'has failed: mend it, retry it or delete it';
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
  { outcome, host, finishedAt, error }: Trace,
  absent: KnownRule[],
): Verdict {
  const when = finishedAt ? ` at ${finishedAt.toISOString()} on ${host}` : '';
  if (outcome === 'failed') return { verdict: `failed${when}; pathlock retry tries again`, detail: error ?? undefined };
  if (outcome === 'skipped') return { verdict: "not taken: it was there before the rule, or is the rule's own output" };
  if (selection.batch) return { verdict: `done: counted towards a run for its folder${when}` };
  if (selection.onSuccess !== 'keep' && absent.length > 0)
    return { verdict: `done${when}; it stays until ${describeWaitFor(absent.map(({ name }) => name))}` };
  return {
    verdict: `done${when}${selection.onSuccess === 'keep' ? '' : '; it stays until the other rules that take it have succeeded too'}`,
  };
}

function judgeSetAside({ path: from, movedTo, error, host, at, state }: SetAside): Verdict {
  const next =
    state === 'failed'
      ? 'pathlock retry brings it back'
      : 'a later delivery has succeeded, so only pathlock retry --force brings it back';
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
