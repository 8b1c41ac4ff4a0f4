import { resolve } from 'node:path';
import { type Change, refuseEmptying, type RewriteContext } from '../files/edit.js';
import { statAtPath } from '../files/lookups.js';
import type { OpenShare } from '../files/open-share.js';
import type { Spool } from '../files/spool.js';
import { heldEnvironment, outerLocks } from '../locks/nesting.js';
import { isUnchanged } from '../share/file-stat.js';
import { absoluteFrom, childOf } from '../share/paths.js';
import { Command, CommandFailed } from '../support/command/command.js';
import { outputOf } from '../support/command/filter.js';
import { PathlockError } from '../support/errors.js';

export interface FilterFlags {
  initial?: string;
  allowEmpty?: boolean;
}

const ALLOW_EMPTY = 'A filter has to print the new content; add --allow-empty if nothing is right.';
/** A file that changes during this many runs is being changed by the filter, whatever its arguments say. */
const MAX_DISTURBED_RUNS = 3;

/** The change that `pathlock update` makes: the file's content goes through a command. `copy` gets the result too. */
export function filterChange(share: OpenShare, path: string, argv: string[], flags: FilterFlags, copy?: Spool): Change {
  let disturbedRuns = 0;

  /** Starting again would repeat the filter's own edit, so a change that looks like its doing ends the update. */
  const refuseOwnEdit = async ({ base, held }: RewriteContext, hasResult: boolean): Promise<void> => {
    const relative = await share.tree.locate(absoluteFrom(process.cwd(), path));
    if (isUnchanged(base?.stat, await statAtPath(share.tree, relative))) return;
    await held.confirm();
    // A shell's script may have the name in it.
    const words = [...argv, ...argv.flatMap((argument) => argument.split(/[\s<>|&;()'"]+/))];
    const isNamed = words.some((word) => [resolve(path), childOf(share.info.root, relative)].includes(resolve(word)));
    if (held.lost || (hasResult && !isNamed && ++disturbedRuns < MAX_DISTURBED_RUNS)) return;
    throw new PathlockError(
      'WRITE_FAILED',
      `${path} was changed while ${argv[0]} ran, most likely by ${argv[0]} itself`,
      {
        hint: 'That change stands, and nothing else was written. A filter reads stdin and prints the new content: leave out -i and the name of the file.',
        path,
      },
    );
  };

  const apply = async (context: RewriteContext): Promise<boolean> => {
    const { base, write, signal } = context;
    if (!base && flags.initial === undefined) throw needsInitial(path);
    const initial = Buffer.from(flags.initial ?? '');
    const env = { ...process.env, ...heldEnvironment(outerLocks()) };
    const start = (stop: AbortSignal): Promise<Command> =>
      Command.start(argv, { stdio: ['pipe', 'pipe', 'inherit'], env, signal: stop, interactive: true });
    let written = 0;
    await copy?.clear();
    try {
      for await (const chunk of outputOf(start, base?.stat.size ? base.chunks() : [initial], signal)) {
        await write(chunk);
        await copy?.write(chunk);
        written += chunk.length;
      }
    } catch (error) {
      if (error instanceof CommandFailed) await refuseOwnEdit(context, false);
      throw error;
    }
    await refuseOwnEdit(context, written > 0);
    if (!flags.allowEmpty) refuseEmptying(path, base?.stat.size || initial.length, written, ALLOW_EMPTY);
    return true;
  };
  return { kind: 'rewrite', apply };
}

export function needsInitial(path: string): PathlockError {
  const hint = 'Check the path, or give what a new file starts from with --initial TEXT.';
  return new PathlockError('CANNOT_OPEN', `${path} does not exist`, { hint, path });
}
