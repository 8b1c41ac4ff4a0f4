import fs from 'node:fs';
import path from 'node:path';
import type { Effect } from '../files/protocol/members.js';
import { refuseEmptying } from '../files/edit.js';
import type { ChangeOfAll, EditedFile } from '../files/edit-all.js';
import { heldEnvironment, outerLocks } from '../locks/nesting.js';
import { withScratchFolder } from '../rules/scratch.js';
import { digestOf } from '../rules/version.js';
import { Command, CommandFailed } from '../support/command/command.js';
import { PathlockError } from '../support/errors.js';
import { type FilterFlags, needsInitial } from './filter-change.js';

/** The change that `pathlock update --also` makes: a command edits private copies, which its last arguments name. */
export function copiesChange(paths: string[], argv: string[], flags: FilterFlags): ChangeOfAll {
  const apply = (files: EditedFile[], signal: AbortSignal): Promise<Effect[]> =>
    withScratchFolder(async (scratch) => {
      if (!files[0]!.base && flags.initial === undefined) throw needsInitial(paths[0]!);
      // Each has a folder of its own, so that it can keep its name.
      const copies = paths.map((each, index) => `${scratch}/${index}/${path.basename(each)}`);
      const digests: (string | undefined)[] = [];
      for (const [index, file] of files.entries()) digests.push(await copyOut(file, copies[index]!, flags.initial));

      const env = { ...process.env, ...heldEnvironment(outerLocks()) };
      const stdio = ['inherit', 'inherit', 'inherit'] as const;
      const command = await Command.start([...argv, ...copies], { stdio: [...stdio], env, signal, interactive: true });
      const status = await command.exited.finally(() => command.hangUp());
      if (status !== 0) throw new CommandFailed(command.program, status, 'No file was changed.');

      const effects: Effect[] = [];
      for (const [index, file] of files.entries()) {
        const stats = await fs.promises.lstat(copies[index]!).catch(() => undefined);
        if (stats ? !stats.isFile() : file.base) throw copyLost(paths[index]!);
        const hint = 'No file was changed. Add --allow-empty if that is intended.';
        if (!flags.allowEmpty) refuseEmptying(paths[index]!, file.base?.stat.size ?? 0, stats?.size ?? 0, hint);
        const digest = stats && (await digestOf(fs.createReadStream(copies[index]!), file.write));
        effects.push(digest === digests[index] ? 'keep' : 'replace');
      }
      return effects;
    });
  return { apply };
}

/** Resolves to the digest of the file, if there is one. An absent file gets no copy, unless there is `initial`. */
async function copyOut({ base }: EditedFile, copy: string, initial: string | undefined): Promise<string | undefined> {
  await fs.promises.mkdir(path.dirname(copy));
  if (!base && initial === undefined) return undefined;
  const handle = await fs.promises.open(copy, 'wx');
  try {
    if (!base?.stat.size) await handle.appendFile(initial ?? '');
    return base && (await digestOf(base.chunks(), (chunk) => handle.appendFile(chunk)));
  } finally {
    await handle.close();
  }
}

function copyLost(file: string): PathlockError {
  const hint = 'No file was changed. To remove or move a file, use pathlock rm or pathlock mv.';
  return new PathlockError('WRITE_FAILED', `the command left no regular file in the place of its copy of ${file}`, {
    hint,
    path: file,
  });
}
