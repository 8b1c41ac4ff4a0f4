import { type Change, type EditOptions, refuseEmptying } from '../../files/edit.js';
import type { Editor } from '../../files/editor.js';
import { editFromStream } from '../../files/spool.js';
import { heldEnvironment, outerLocks } from '../../locks/nesting.js';
import { Runtime } from '../../runtime/runtime.js';
import { absoluteFrom } from '../../share/paths.js';
import { unlessAborted } from '../../support/async.js';
import { Command } from '../../support/command/command.js';
import { filterThrough } from '../../support/command/filter.js';
import { fileError } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import type { DatabaseFlags } from '../options.js';
import { trapSignals } from '../signals.js';
import { waitNotice } from '../waiting.js';

interface Flags extends DatabaseFlags {
  timeout?: number;
  initial?: string;
  allowEmpty?: boolean;
}

const ALLOW_EMPTY =
  'The file is unchanged. A filter has to print the new content; add --allow-empty if nothing is right.';

export function update(path: string, argv: string[], flags: Flags): Promise<void> {
  const change: Change = {
    kind: 'rewrite',
    async apply({ base, write, signal }) {
      if (!base && flags.initial === undefined) {
        throw new PathlockError('CANNOT_OPEN', `${path} does not exist`, {
          hint: 'Check the path, or give what a new file starts from with --initial TEXT.',
          path,
        });
      }
      const initial = Buffer.from(flags.initial ?? '');
      const env = { ...process.env, ...heldEnvironment(outerLocks()) };
      const start = (stop: AbortSignal): Promise<Command> =>
        Command.start(argv, { stdio: ['pipe', 'pipe', 'inherit'], env, signal: stop, interactive: true });
      let written = 0;
      for await (const chunk of filterThrough(start, base?.chunks() ?? [initial], signal)) {
        await write(chunk);
        written += chunk.length;
      }
      if (!flags.allowEmpty) refuseEmptying(path, base?.stat.size ?? initial.length, written, ALLOW_EMPTY);
      return true;
    },
  };
  return withEditor(path, flags, (editor, file, options) => editor.edit(file, change, options));
}

export function append(path: string, flags: Flags): Promise<void> {
  return withEditor(path, flags, (editor, file, options) => editFromStream(editor, file, 'append', stdin(), options));
}

export function write(path: string, flags: Flags): Promise<void> {
  return withEditor(path, flags, async (editor, file, options) => {
    const input = stdin();
    const first = await unlessAborted(input.next(), options.signal);
    if (!first.done) return editFromStream(editor, file, 'replace', prepend(first.value, input), options);
    // A pipeline whose first command has failed looks just like this.
    const hint = 'The file is unchanged. Add --allow-empty if that is intended.';
    const empty: Change = {
      kind: 'rewrite',
      apply: ({ base }) =>
        Promise.resolve(flags.allowEmpty || (refuseEmptying(path, base?.stat.size ?? 0, 0, hint), true)),
    };
    return editor.edit(file, empty, options);
  });
}

async function* prepend(first: Buffer, rest: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  yield first;
  yield* rest;
}

async function* stdin(): AsyncGenerator<Buffer, void> {
  try {
    yield* process.stdin as AsyncIterable<Buffer>;
  } catch (error) {
    throw fileError('CANNOT_OPEN', 'read', 'stdin', error);
  }
}

async function withEditor(
  path: string,
  flags: Flags,
  work: (editor: Editor, file: string, options: EditOptions) => Promise<void>,
): Promise<void> {
  const file = absoluteFrom(process.cwd(), path);
  const { runtime, share } = await Runtime.forPath(file, flags);
  const notice = waitNotice(runtime.locks, path, async () => [await share.keyOf(file)]);
  try {
    await work(share.editor, file, { timeout: flags.timeout, signal: trapSignals().stop, onWait: notice.onWait });
  } finally {
    notice.cancel();
    await runtime.close();
  }
}
