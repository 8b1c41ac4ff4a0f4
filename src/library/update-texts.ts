import type { Effect } from '../files/protocol/members.js';
import { editAll, type EditedFile } from '../files/edit-all.js';
import type { OpenShare } from '../files/open-share.js';
import { toBytes } from '../support/bytes.js';
import { invalidArgument } from '../support/errors.js';
import { changedButNotReturned, toText } from './formats.js';
import type { Share, WaitOptions } from './types.js';

/** `Share.updateAll`. Resolves to the texts that it left. */
export async function updateTexts(
  share: OpenShare,
  paths: readonly string[],
  change: Parameters<Share['updateAll']>[1],
  options: WaitOptions,
): Promise<(string | undefined)[]> {
  let left: (string | undefined)[] = [];
  const apply = async (files: EditedFile[]): Promise<Effect[]> => {
    const before = await Promise.all(
      files.map(async ({ base }, index) => base && toText(await base.whole(), paths[index]!)),
    );
    const given = [...before];
    const returned = await change(given);
    if (returned === undefined && before.some((text, index) => text !== given[index])) throw changedButNotReturned();
    const after: unknown = returned === undefined ? before : returned;
    if (!isListOfTexts(after) || after.length !== paths.length) {
      const hint = 'For each file, give its new text, undefined to leave it, or null to remove it.';
      throw invalidArgument(`the function has to return a list of ${paths.length} texts`, hint);
    }
    left = before.map((text, index) => (after[index] === undefined ? text : (after[index] ?? undefined)));
    const effects = left.map((text, index): Effect =>
      text === before[index] ? 'keep' : text === undefined ? 'remove' : 'replace',
    );
    for (const [index, file] of files.entries())
      if (effects[index] === 'replace') await file.write(toBytes(left[index]!));
    return effects;
  };
  await editAll(share, paths, { apply }, options);
  return left;
}

function isListOfTexts(value: unknown): value is (string | null | undefined)[] {
  return Array.isArray(value) && value.every((item) => typeof (item ?? '') === 'string');
}
