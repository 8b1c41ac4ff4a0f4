import { type Failure, readFailures } from '../../inspect/failures.js';
import { withDatabase } from '../database.js';
import type { DatabaseFlags } from '../options.js';
import { age, indent, say, sayAll, sayJson } from '../output.js';

const USUAL_LIMIT = 50;
const SHOWN_LINES = 5;

export async function failed(flags: DatabaseFlags & { rule?: string; limit?: number; json?: boolean }): Promise<void> {
  const read = (limit: number | undefined): Promise<Failure[]> =>
    withDatabase(flags, (database) => readFailures(database, { rule: flags.rule }, limit));
  if (flags.json) return sayJson(await read(flags.limit));
  const limit = flags.limit ?? USUAL_LIMIT;
  const failures = await read(limit + 1);
  if (failures.length === 0) return say('Nothing has failed.');
  const more = failures.length > limit ? 'There are more: raise --limit, or add --json. ' : '';
  await sayAll([
    ...failures.slice(0, limit).flatMap(describe),
    `${more}Give a path to pathlock retry, dismiss or why.`,
  ]);
}

function describe({ rule, kind, path, movedTo, error, host, at }: Failure): string[] {
  const [cause = '', ...printed] = error.split('\n');
  const when = `${age(Date.now() - at.getTime())} ago${host ? ` on ${host}` : ''}`;
  return [
    movedTo ?? path,
    `  rule ${rule}: ${kind === 'alert' ? 'its alert ' : ''}failed ${when}${movedTo ? `, as ${path}` : ''}`,
    ...indent(4, [cause, ...(printed.length > SHOWN_LINES ? ['...'] : []), ...printed.slice(-SHOWN_LINES)]),
    '',
  ];
}
