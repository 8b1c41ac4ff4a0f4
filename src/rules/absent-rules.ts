import { Selector } from '../config/selection.js';
import { relativeTo } from '../share/paths.js';
import { type AgentRecord, isLive } from './presence.js';
import type { KnownRule } from './registry.js';

// A file is not taken away before every rule has had it, and the rules of an agent that has gone count for an hour. A
// rename without `renamedFrom`, or a host that is back under another name, leaves such a rule behind.

/** The rules that still count, although no live agent runs them. */
export function absentRuleIds(agents: AgentRecord[]): Set<number> {
  const idsOf = (some: AgentRecord[]): number[] => some.flatMap(({ rules }) => rules.map(({ id }) => id));
  const running = new Set(idsOf(agents.filter(isLive)));
  return new Set(idsOf(agents).filter((id) => !running.has(id)));
}

/** Whether a rule takes a path that `own` takes, in a way that `own` has to wait for. */
export function alsoTakes(own: KnownRule, { id, shareId, selection }: KnownRule, path: string): boolean {
  const relative = id !== own.id && shareId === own.shareId && relativeTo(selection.watch, path);
  const isAlike = !selection.batch && selection.unit === own.selection.unit;
  return Boolean(relative && isAlike && !new Selector(selection).whyNotSelected(relative));
}

export function describeWaitFor(names: string[]): string {
  return `rule ${names.join(' and ')} has had it, which no agent runs now. That wait ends an hour after its agent has gone. If it is this rule's old name, add renamedFrom`;
}
