import fs from 'node:fs';
import { type Change, refuseEmptying } from '../../files/edit.js';
import { editAll } from '../../files/edit-all.js';
import { preconditionFor } from '../../files/etag.js';
import { editFromStream, Spool } from '../../files/spool.js';
import { absoluteFrom } from '../../share/paths.js';
import { ignore, onAbort, unlessAborted } from '../../support/async.js';
import { Command, CommandFailed } from '../../support/command/command.js';
import { outputOf } from '../../support/command/filter.js';
import { fileError } from '../../support/errno.js';
import { invalidArgument } from '../../support/errors.js';
import { copiesChange } from '../copies-change.js';
import { filterChange, type FilterFlags } from '../filter-change.js';
import { LineAppender } from '../lines/append-lines.js';
import { joinLockedSections } from '../lock/section.js';
import { writeAll } from '../output.js';
import { trapSignals } from '../signals.js';
import { type WaitFlags, withShare } from '../with-share.js';

interface Flags extends WaitFlags, FilterFlags {
  also?: string[];
  lines?: boolean;
  print?: boolean;
  ifMatch?: string;
  ifAbsent?: boolean;
}

const RELOADING_SIGNALS = ['SIGHUP', 'SIGUSR1', 'SIGUSR2'] as const;

export async function update(path: string, argv: string[], flags: Flags): Promise<void> {
  const copy = flags.print ? new Spool() : undefined;
  await withShare(path, flags, (share, file, options) => {
    if (!flags.also) return share.editor.edit(file, filterChange(share, path, argv, flags, copy), options);
    const files = [file, ...flags.also.map((other) => absoluteFrom(process.cwd(), other))];
    return editAll(share, files, copiesChange(files, argv, flags), options);
  });
  if (copy) await writeAll(copy.chunks());
}

export function append(path: string, argv: string[], flags: Flags): Promise<void> {
  refuseStrayWords(argv);
  if (flags.lines) return appendLines(path, argv, flags);
  return withShare(path, flags, ({ editor }, file, options) =>
    editFromStream(editor, file, 'append', inputFrom(argv, options.signal), options),
  );
}

async function appendLines(path: string, argv: string[], flags: Flags): Promise<void> {
  await joinLockedSections();
  // A service reloads on these, which may be sent to all the processes of its unit.
  for (const signal of RELOADING_SIGNALS) process.on(signal, ignore);
  const signals = trapSignals(['SIGTERM', 'SIGINT', 'SIGQUIT']);
  const isPiped = (stdin: fs.Stats): boolean => stdin.isFIFO() || stdin.isSocket();
  const fedBy = argv.length > 0 ? 'command' : isPiped(fs.fstatSync(0)) ? 'stdin' : 'nobody';
  const passSignals = (command: Command): void => {
    for (const signal of RELOADING_SIGNALS) process.on(signal, () => command.forward(signal));
    // The command is asked to stop, and what it prints meanwhile is still read.
    onAbort(signals.stop, () => command.forward('SIGTERM'));
  };
  const read = (signal: AbortSignal): AsyncIterable<Uint8Array> => inputFrom(argv, signal, passSignals);
  await new LineAppender(path, { fedBy, read }, flags).run(signals).catch((error: unknown) => {
    throw error instanceof CommandFailed
      ? new CommandFailed(argv[0]!, error.status, 'Its lines have been appended.')
      : error;
  });
}

export function write(path: string, argv: string[], flags: Flags): Promise<void> {
  refuseStrayWords(argv);
  const { ifMatch, ifAbsent } = flags;
  // An empty value is what a script has after its read has failed.
  if (ifMatch?.trim() === '')
    throw invalidArgument('--if-match has no ETag', 'Give what pathlock read --etag-to has written.');
  const precondition = preconditionFor(path, { ifMatch, ifNoneMatch: ifAbsent ? '*' : undefined });
  return withShare(path, flags, async ({ editor }, file, waiting) => {
    const options = { ...waiting, precondition };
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
      ignoresBase: true,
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
async function* inputFrom(
  argv: string[],
  signal: AbortSignal | undefined,
  onStart?: (command: Command) => void,
): AsyncGenerator<Uint8Array, void> {
  const start = async (stop: AbortSignal): Promise<Command> => {
    const command = await Command.start(argv, {
      stdio: ['inherit', 'pipe', 'inherit'],
      signal: stop,
      interactive: true,
    });
    onStart?.(command);
    return command;
  };
  if (argv.length > 0) return yield* outputOf(start, [], signal);
  try {
    yield* process.stdin as AsyncIterable<Buffer>;
  } catch (error) {
    throw fileError('CANNOT_OPEN', 'read', 'stdin', error);
  }
}
