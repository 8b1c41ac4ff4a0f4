import type { Database } from '../db/database.js';
import { queueStats } from '../queue/admin.js';
import { absentRuleIds, alsoTakes } from '../rules/absent-rules.js';
import { choresOf } from '../rules/chores/chores.js';
import { listHeld } from '../rules/history/across-rules.js';
import { listBlockingTurns } from '../rules/order/turns.js';
import type { AgentRecord } from '../rules/presence.js';
import type { KnownRule } from '../rules/registry.js';
import { plural } from '../support/text.js';
import { formatDuration } from '../support/time.js';

/** The feeds that have stopped although their agents are running: blocked, overdue, or waiting for a rule that is not there. */
export async function warningsOfFeeds(
  database: Database,
  rules: KnownRule[],
  agents: AgentRecord[],
): Promise<string[]> {
  const byId = new Map(rules.map((rule) => [rule.id, rule]));
  const absent = [...absentRuleIds(agents)].flatMap((id) => byId.get(id) ?? []);
  const counting = new Set(agents.flatMap((agent) => agent.rules.map(({ id }) => id)));
  const [blocking, chores, held] = await Promise.all([
    listBlockingTurns(database),
    queueStats(
      database,
      rules.map(({ id }) => choresOf(id)),
      { countDone: false },
    ),
    absent.length > 0 ? listHeld(database, [...counting]) : [],
  ]);
  const waits = held.flatMap(({ ruleId, path }) => {
    const own = byId.get(ruleId)!;
    const awaited = absent.filter((other) => alsoTakes(own, other, path));
    return awaited.map(
      ({ name }) =>
        `rule ${own.name} keeps finished files in place for rule ${name}, which no agent runs. If that is its old name, add renamedFrom`,
    );
  });
  return [
    ...blocking.map(
      ({ ruleId, path, isFailed, behind }) =>
        `rule ${byId.get(ruleId)?.name} is blocked by the ${isFailed ? 'failed' : 'incomplete'} ${path}, with ${plural(behind, 'file')} behind it`,
    ),
    ...rules.flatMap((rule) => (counting.has(rule.id) && describeOverdue(rule)) || []),
    ...rules.flatMap(({ id, name }) => {
      const failed = chores.find(({ queue }) => queue === choresOf(id))?.failed;
      return failed
        ? `rule ${name} has given up on ${plural(failed, 'alert')}. To send again: pathlock retry --rule ${name}`
        : [];
    }),
    ...new Set(waits),
  ];
}

export function describeOverdue({ name, selection: { expectEveryMs }, silentMs }: KnownRule): string | undefined {
  if (expectEveryMs === undefined || silentMs === null || silentMs <= expectEveryMs) return undefined;
  return `rule ${name} is overdue: it expects a file every ${formatDuration(expectEveryMs)}, and has had none for ${formatDuration(silentMs)}`;
}
