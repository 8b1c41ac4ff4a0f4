import { pipeline } from 'node:stream';
import split from 'split2';
import { checkQueueName, MAX_MESSAGE_BYTES } from '../../queue/limits.js';
import { prepare, prepareJson, Producer } from '../../queue/producer.js';
import { ignore } from '../../support/async.js';
import { invalidArgument, messageOf, PathlockError } from '../../support/errors.js';
import { compactJson } from '../../support/json.js';
import { decodeUtf8 } from '../../support/text.js';
import { withDatabase } from '../database.js';
import type { DatabaseFlags } from '../options.js';
import { say } from '../output.js';

interface Flags extends DatabaseFlags {
  json?: boolean;
  delay?: number;
  dedupKey?: string;
  ids?: boolean;
}

/** How much of stdin may be on its way at once. */
const WINDOW = { messages: 10_000, bytes: 2 * MAX_MESSAGE_BYTES };

export function push(name: string, message: string | undefined, flags: Flags): Promise<void> {
  checkQueueName(name);
  if (message === undefined && flags.dedupKey !== undefined)
    throw invalidArgument('--dedup-key is for one message', 'Give the message as an argument.');
  return withDatabase(flags, async (database) => {
    await database.session();
    const producer = new Producer(database, name);
    const send = (text: string, where: string): Promise<void> =>
      producer
        .push(flags.json ? prepareJson(checkedJson(text, where), flags) : prepare(text, flags))
        .then((id) => (flags.ids && id !== undefined ? say(String(id)) : undefined));
    await (message === undefined ? pushLines(send) : send(message, 'the message'));
  });
}

function checkedJson(text: string, where: string): string {
  try {
    JSON.parse(text);
  } catch (cause) {
    const hint = 'Mend it, or leave out --json to push it as a string.';
    throw new PathlockError('INVALID_CONTENT', `${where} cannot be read as JSON: ${messageOf(cause)}`, { hint, cause });
  }
  return compactJson(text);
}

/** Stops at the first bad line, with all before it pushed. Blank lines are skipped. */
async function pushLines(send: (text: string, where: string) => Promise<void>): Promise<void> {
  const sending: Promise<void>[] = [];
  let number = 1;
  let bytes = 0;
  try {
    for await (const raw of lines()) {
      const text = decodeUtf8(Buffer.from(raw, 'latin1')).replace(number === 1 ? /^\ufeff/ : '', '');
      if (text !== '') sending.push(send(text, 'it'));
      // A source that never ends must not go on past a push that has failed.
      sending.at(-1)?.catch((error: Error) => process.stdin.destroy(error));
      number++;
      if ((bytes += raw.length) < WINDOW.bytes && sending.length < WINDOW.messages) continue;
      await Promise.all(sending.splice(0));
      bytes = 0;
    }
  } catch (error) {
    await Promise.all(sending);
    if (error instanceof PathlockError && !error.code.startsWith('INVALID_')) throw error;
    const why =
      error instanceof PathlockError
        ? error.message
        : error instanceof TypeError
          ? 'it is not UTF-8'
          : `it is larger than 8 MiB (${messageOf(error)})`;
    throw invalidArgument(
      `line ${number}: ${why}`,
      'The lines before it have been pushed. Mend it, and push from there on.',
    );
  }
  await Promise.all(sending);
}

/** Each line's bytes as one character apiece, so that splitting cannot hide what is not UTF-8. */
function lines(): AsyncIterable<string> {
  const asLatin1 = async function* (chunks: AsyncIterable<Buffer>): AsyncGenerator<string> {
    for await (const chunk of chunks) yield chunk.toString('latin1');
  };
  return pipeline(process.stdin, asLatin1, split({ maxLength: MAX_MESSAGE_BYTES }), ignore);
}
