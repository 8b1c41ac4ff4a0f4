import { assertQueueExists } from '../../inspect/names.js';
import * as queues from '../../operate/queues.js';
import { type ListedMessage, listMessages, type MessageFilter } from '../../queue/messages.js';
import { parseKeepingNumbers, stringifyExactly } from '../../support/json.js';
import { hidePasswords, plural, printableLines } from '../../support/text.js';
import { withDatabase } from '../database.js';
import type { DatabaseFlags } from '../options.js';
import { age, indent, note, say, sayAll, sayJson, table, write } from '../output.js';

type Flags = DatabaseFlags & MessageFilter & { json?: boolean };

const CELL_CHARACTERS = 60;

export async function list(name: string, flags: Flags & { limit: number }): Promise<void> {
  const { status, id, limit, json } = flags;
  const characters = json || id !== undefined ? undefined : 10 * CELL_CHARACTERS;
  const found = await withDatabase(flags, async (database) => {
    await assertQueueExists(database, name);
    return listMessages(database, name, { status, id, limit: limit + 1, characters });
  });
  const messages = found.slice(0, limit);
  if (id !== undefined && messages.length === 0) throw queues.noSuchMessage(name, flags);
  if (json) await sayExactly(messages);
  else if (id !== undefined) await sayAll(describe(messages[0]!));
  else if (messages.length === 0) await say(`It has no ${status} message.`);
  else await sayAll(table([['ID', 'STATUS', 'ATTEMPTS', 'AGE', 'MESSAGE', 'ERROR'], ...messages.map(toRow)]));
  if (found.length > limit) note(`these are the first ${limit}; raise --limit for more`);
}

export async function purge(name: string, flags: Flags): Promise<void> {
  const { status, id } = flags;
  const deleted = await withDatabase(flags, (database) => queues.purge(database, name, { status, id }));
  await (flags.json ? sayJson({ deleted }) : say(queues.describePurge(deleted)));
}

/** A message is the user's data, and may be saved from here before a purge, so it keeps every digit and character. */
async function sayExactly(messages: ListedMessage[]): Promise<void> {
  const lines = messages.map(({ json, ...rest }) =>
    stringifyExactly({ ...rest, message: parseKeepingNumbers(json) }, { textOf: () => undefined })!,
  );
  for (const [index, line] of lines.entries()) await write(`${index === 0 ? '[' : ','}\n  ${printableLines(line)}`);
  await write(lines.length === 0 ? '[]\n' : '\n]\n');
}

function toRow({ id, status, attempts, createdAt, json, error }: ListedMessage): (string | number)[] {
  const cell = (text: string): string => {
    // A password that is cut short would no longer be recognised as one.
    const shown = hidePasswords(text);
    return shown.length > CELL_CHARACTERS ? `${shown.slice(0, CELL_CHARACTERS - 3)}...` : shown;
  };
  return [
    id,
    status,
    attempts,
    age(Date.now() - createdAt.getTime()),
    cell(json),
    cell(error?.replaceAll('\n', ': ') ?? ''),
  ];
}

function describe({ id, status, attempts, createdAt, json, error }: ListedMessage): string[] {
  return [
    `message ${id}: ${status}, pushed at ${createdAt.toISOString()}, with ${plural(attempts, 'attempt')} so far`,
    ...indent(2, json.split('\n')),
    ...(error === null ? [] : ['its last error:', ...indent(2, error.split('\n'))]),
  ];
}
