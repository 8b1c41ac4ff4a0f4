import { type Change, type EditOptions, refuseEmptying } from '../../files/edit.js';
import type { OpenShare } from '../../files/open-share.js';
import { editFromStream } from '../../files/spool.js';
import { timeLeft } from '../../locks/wait-deadline.js';
import { Runtime } from '../../runtime/runtime.js';
import { absoluteFrom } from '../../share/paths.js';
import { unlessAborted } from '../../support/async.js';
import { Command } from '../../support/command/command.js';
import { outputOf } from '../../support/command/filter.js';
import { fileError } from '../../support/errno.js';
import { invalidArgument } from '../../support/errors.js';
import { now } from '../../support/time.js';
import { filterChange, type FilterFlags } from '../filter-change.js';
import type { DatabaseFlags } from '../options.js';
import { trapSignals } from '../signals.js';
import { waitNotice } from '../waiting.js';

interface Flags extends DatabaseFlags, FilterFlags {
  timeout?: number;
}

export function update(path: string, argv: string[], flags: Flags): Promise<void> {
  return withShare(path, flags, (share, file, options) =>
    share.editor.edit(file, filterChange(share, path, argv, flags), options),
  );
}

export function append(path: string, argv: string[], flags: Flags): Promise<void> {
  refuseStrayWords(argv);
  return withShare(path, flags, ({ editor }, file, options) =>
    editFromStream(editor, file, 'append', inputFrom(argv, options.signal), options),
  );
}

export function write(path: string, argv: string[], flags: Flags): Promise<void> {
  refuseStrayWords(argv);
  return withShare(path, flags, async ({ editor }, file, options) => {
    const input = inputFrom(argv, options.signal);
    const first = await unlessAborted(input.next(), options.signal);
    if (!first.done) return editFromStream(editor, file, 'replace', prepend(first.value, input), options);
    // A pipeline whose first command has failed looks just like this.
    const hint =
      argv.length > 0
        ? 'The command has to print the new content, and not edit the file as sed -i does. To empty the file, add --allow-empty.'
        : 'Nothing was written. Add --allow-empty if that is intended.';
    const empty: Change = {
      kind: 'rewrite',
      apply: ({ base }) =>
        Promise.resolve(flags.allowEmpty || (refuseEmptying(path, base?.stat.size ?? 0, 0, hint), true)),
    };
    return editor.edit(file, empty, options);
  });
}

/** `pathlock append log reboot done` was meant as text, and must not run as a command. */
function refuseStrayWords(argv: string[]): void {
  if (argv.length === 0 || process.argv.slice(0, -argv.length).includes('--')) return;
  throw invalidArgument(
    'there are words after the path',
    'Give the content on stdin, or put -- before a command that prints it.',
  );
}

async function* prepend(first: Uint8Array, rest: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  yield first;
  yield* rest;
}

/** What a command prints, or else stdin. Unlike a pipe, the first ends in an error if the command fails. */
async function* inputFrom(argv: string[], signal: AbortSignal | undefined): AsyncGenerator<Uint8Array, void> {
  const start = (stop: AbortSignal): Promise<Command> =>
    Command.start(argv, { stdio: ['inherit', 'pipe', 'inherit'], signal: stop, interactive: true });
  if (argv.length > 0) return yield* outputOf(start, [], signal);
  try {
    yield* process.stdin as AsyncIterable<Buffer>;
  } catch (error) {
    throw fileError('CANNOT_OPEN', 'read', 'stdin', error);
  }
}

async function withShare(
  path: string,
  flags: Flags,
  work: (share: OpenShare, file: string, options: EditOptions) => Promise<void>,
): Promise<void> {
  const file = absoluteFrom(process.cwd(), path);
  const started = now();
  const signal = trapSignals().stop;
  const { runtime, share } = await Runtime.forPath(file, flags, { timeout: flags.timeout, signal });
  const notice = waitNotice(runtime.locks, path, async () => [await share.keyOf(file)]);
  try {
    await work(share, file, { timeout: timeLeft(flags.timeout, started), signal, onWait: notice.onWait });
  } finally {
    notice.cancel();
    await runtime.close();
  }
}
