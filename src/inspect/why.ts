import path from 'node:path';
import { Selector } from '../config/selection.js';
import { listEntries, statAtPath } from '../files/lookups.js';
import type { OpenShare } from '../files/open-share.js';
import { describeUse, listLockUsers } from '../locks/holders.js';
import { absentRuleIds, alsoTakes } from '../rules/absent-rules.js';
import { ruleBacklogs } from '../rules/backlog.js';
import { hasCancellation } from '../rules/cancellations.js';
import { type AgentRecord, isLive, listAgents, runsRule } from '../rules/presence.js';
import { type KnownRule, knownRules } from '../rules/registry.js';
import { findSetAside, rulesThatMovedUnder } from '../rules/set-aside-table.js';
import { Runtime, type ShareOptions } from '../runtime/runtime.js';
import { isFolder, isRegular, type LiveStat } from '../share/file-stat.js';
import { keyOf } from '../share/key.js';
import { areNested, childOf, relativeTo, splitPath } from '../share/paths.js';
import { fileError } from '../support/errno.js';
import { hasCode } from '../support/errors.js';
import { plural } from '../support/text.js';
import { describeOverdue } from './problems.js';
import { judge, judgeSetAside, type Verdict } from './verdicts.js';

export interface Explanation {
  path: string;
  /** About the file or the folder itself. */
  notes: string[];
  rules: (Verdict & { name: string })[];
  /** For a folder: some of the files in it. */
  files?: Explanation[];
}

/** Each costs an open and several statements. */
const MAX_FILES = 25;

interface Fleet {
  share: OpenShare;
  rules: KnownRule[];
  agents: AgentRecord[];
}

/** Why the file or the folder at an absolute path has or has not been handled. It needs no config: agents record what their rules select. */
export async function explainPath(given: string, options: ShareOptions): Promise<Explanation> {
  // The question is about a symlink itself, wherever it leads. Only the top folder of a share has no share above it.
  const { runtime, share } = await Runtime.forPath(path.dirname(given), options).catch((error: unknown) => {
    if (!hasCode(error, 'NOT_A_SHARE')) throw error;
    return Runtime.forPath(given, options);
  });
  try {
    const { database, tree, info } = share;
    const parent = await tree.locate(`${path.dirname(given)}/.`).catch((error: unknown) => {
      if (hasCode(error, 'SHARE_HUNG')) throw error;
    });
    const name = path.basename(given);
    const relative = parent === undefined || /^\.{0,2}$/.test(name) ? await tree.locate(given) : childOf(parent, name);
    const [rules, agents] = await Promise.all([knownRules(database, info.id), listAgents(database)]);
    const fleet = { share, rules, agents };
    const stat = relative === '' ? undefined : await statAtPath(tree, relative);
    const isPlainFolder = relative === '' || (stat && isFolder(stat) && !isBundle(fleet, relative));
    return {
      ...(await (isPlainFolder ? explainFolder(fleet, relative) : explainFile(fleet, relative, stat))),
      path: given,
    };
  } catch (error) {
    throw fileError('CANNOT_OPEN', 'look at', given, error);
  } finally {
    await runtime.close();
  }
}

async function explainFile(fleet: Fleet, relative: string, stat: LiveStat | undefined): Promise<Explanation> {
  const { share, rules, agents } = fleet;
  const explanation = await startExplanation(share, relative);
  const { notes } = explanation;
  if (stat && !isRegular(stat) && !isFolder(stat))
    return { ...explanation, notes: [...notes, 'it is not a regular file, so no rule follows or opens it'] };
  if (!stat) notes.push('there is no such file now');

  const absentIds = absentRuleIds(agents);
  for (const rule of rules) {
    if (!relativeTo(rule.selection.watch, relative) || (stat && isFolder(stat) && !rule.selection.unit)) continue;
    const awaited = rules.filter((other) => absentIds.has(other.id) && alsoTakes(rule, other, relative));
    const { verdict, detail } = await judge(share, rule, relative, awaited);
    const overdue = !stat && countAgents(fleet, rule) > 0 && describeOverdue(rule);
    if (overdue) notes.push(overdue);
    if (await hasCancellation(share.database, rule.id, relative))
      notes.push(
        `its job in rule ${rule.name} has been cancelled, and fails when its turn comes; pathlock retry withdraws that`,
      );
    const isSettled = /^(done|not taken)/.test(verdict);
    explanation.rules.push({ name: rule.name, verdict: verdict + (isSettled ? '' : whyIdle(fleet, rule)), detail });
  }
  for (const id of await rulesThatMovedUnder(
    share.database,
    rules.map(({ id }) => id),
    relative,
  )) {
    const aside = await findSetAside(share.database, id, 'moved_to', relative);
    if (aside) explanation.rules.push({ name: rules.find((rule) => rule.id === id)!.name, ...judgeSetAside(aside) });
  }
  if (explanation.rules.length === 0) notes.push('no rule watches its folder: no agent has run with one');
  return explanation;
}

async function explainFolder(fleet: Fleet, relative: string): Promise<Explanation> {
  const { share } = fleet;
  const explanation = await startExplanation(share, relative);
  const rules = fleet.rules.filter(({ selection: { watch } }) => areNested(watch, relative));
  const backlogs = await ruleBacklogs(
    share.database,
    rules.map(({ id }) => id),
  );
  for (const [index, rule] of rules.entries()) {
    const { watch } = rule.selection;
    const { pending, delayed, running, failed } = backlogs[index]!;
    const inside = relativeTo(watch, relative);
    const skipped = inside && new Selector(rule.selection).whyNotWalked(inside);
    const counts = `${pending + delayed} waiting, ${running} running and ${failed} failed`;
    const verdict = `watches ${inside === '' ? 'this folder' : childOf(share.info.root, watch)} with ${plural(countAgents(fleet, rule), 'agent')}, and has ${counts}`;
    explanation.rules.push({
      name: rule.name,
      verdict: skipped ? `not taken: ${skipped}` : verdict + whyIdle(fleet, rule),
      detail: describeOverdue(rule),
    });
  }
  if (rules.length === 0) explanation.notes.push('no rule watches this folder: no agent has run with one');

  const entries = ((await listEntries(share.tree, relative)) ?? []).filter(({ name }) => !name.startsWith('.pathlock'));
  const files = entries.flatMap((entry) => {
    const file = childOf(relative, entry.name);
    return entry.isDirectory() && !isBundle(fleet, file) ? [] : file;
  });
  const shown = files.sort().slice(0, MAX_FILES);
  const rest = files.length > shown.length ? `; these are the first ${shown.length} by name` : '';
  explanation.notes.push(
    `it has ${plural(entries.length - files.length, 'folder')} and ${plural(files.length, 'file')}${rest}`,
  );
  const explaining = shown.map(async (file) => explainFile(fleet, file, await statAtPath(share.tree, file)));
  return { ...explanation, files: await Promise.all(explaining) };
}

async function startExplanation({ database, info }: OpenShare, relative: string): Promise<Explanation> {
  const users = await listLockUsers(database, [keyOf(info.id, relative)]);
  const notes = users.map((user) => `${user.state === 'holding' ? 'locked' : 'awaited'} by ${describeUse(user)}`);
  return { path: childOf(info.root, relative), notes, rules: [] };
}

/** Whether some rule takes a folder at this path as one delivery. */
function isBundle({ rules }: Fleet, relative: string): boolean {
  return rules.some(({ selection }) => selection.unit && selection.watch === splitPath(relative)[0]);
}

function countAgents({ agents }: Fleet, { id }: KnownRule): number {
  return agents.filter((agent) => isLive(agent) && runsRule(agent, id)).length;
}

function whyIdle(fleet: Fleet, rule: KnownRule): string {
  if (rule.pausedMs !== null) return ' (the rule is paused)';
  return countAgents(fleet, rule) > 0 ? '' : ' (no agent runs this rule now)';
}
