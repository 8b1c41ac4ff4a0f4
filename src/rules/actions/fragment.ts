import type { Content } from '../../files/content.js';
import type { Change, RewriteContext } from '../../files/edit.js';
import { joined } from '../../support/bytes.js';
import type { Ending } from '../history/row.js';
import { Digest } from '../version.js';
import { NEWLINE } from './lines.js';
import type { Work } from './work.js';

// An upload that pauses within a line has the start of that line merged as a record: a fragment. When the rest comes, the
// fragment is withdrawn from the target. An equal line may be someone else's, so a merge notes where its bytes end.

/** Nobody else adds this many bytes just as we did. */
const TELLING_BYTES = 256;
/** How far from a target's end a fragment is looked for, once the target has been rewritten. */
const MAX_SEARCH_BYTES = 32 << 20;

/** The same change, which also notes its ending for the history. */
export function notingEnding(work: Work, change: Change): Change {
  const note = (position: number, last: Uint8Array): void => {
    const ending = { position, bytes: last.length, digest: Digest.of(last) };
    work.merged = { ...work.merged!, ending };
  };
  if (change.kind === 'extend') {
    const apply: typeof change.apply = async (lastByte, start, size) => {
      const added = await change.apply(lastByte, start, size);
      note(size() + added.length, added.subarray(-TELLING_BYTES));
      return added;
    };
    return { ...change, apply };
  }
  if (change.kind !== 'rewrite') return change;
  const apply = async (rewrite: RewriteContext): Promise<boolean> => {
    let [position, last]: [number, Uint8Array] = [0, new Uint8Array()];
    const commits = await change.apply({
      ...rewrite,
      copyBase: () => ((position += rewrite.base!.stat.size), rewrite.copyBase()),
      write(bytes) {
        position += bytes.length;
        last = Buffer.from(joined([last, bytes.subarray(-TELLING_BYTES)]).subarray(-TELLING_BYTES));
        return rewrite.write(bytes);
      },
    });
    note(position, last);
    return commits;
  };
  return { ...change, apply };
}

/** Where it cannot, the merge can be an append in place. */
export function mayWithdraw({ entry: { handled }, merged }: Work, fragment: Buffer | undefined): boolean {
  return Boolean(fragment && handled?.ending && handled.target === merged!.target);
}

/** Writes a target's old content without a fragment, which has its newline. One that cannot be found is noted. */
export async function copyWithoutFragment(
  work: Work,
  { base, copyBase, write }: RewriteContext,
  fragment: Buffer | undefined,
): Promise<void> {
  const { target, ending } = work.entry.handled ?? {};
  const end = mayWithdraw(work, fragment) ? await findEnd(base!, fragment!, ending!) : undefined;
  if (fragment) work.fragmentStaysIn = end === undefined ? (target ?? work.merged!.target) : undefined;
  if (end === undefined) return copyBase();
  for (const part of [base!.chunks(0, end - fragment!.length), base!.chunks(end)])
    for await (const chunk of part) await write(chunk);
}

async function findEnd(target: Content, fragment: Buffer, ending: Ending): Promise<number | undefined> {
  const { position, bytes, digest, inode } = ending;
  const line = Buffer.concat([Uint8Array.of(NEWLINE), fragment]);
  const endsAt = async (end: number): Promise<boolean> => {
    const found = await target.slice(Math.max(end - Math.max(line.length, bytes), 0), end);
    const hasLine = end === fragment.length ? found.equals(fragment) : found.subarray(-line.length).equals(line);
    return hasLine && Digest.of(found.subarray(-bytes)) === digest;
  };
  if ((inode === target.stat.exactIno || bytes === TELLING_BYTES) && (await endsAt(position))) return position;
  if (bytes < TELLING_BYTES) return undefined;
  const tail = await target.tail(MAX_SEARCH_BYTES);
  const skipped = target.stat.size - tail.length;
  for (let at = tail.lastIndexOf(fragment); at >= 0; at = at > 0 ? tail.lastIndexOf(fragment, at - 1) : -1) {
    const end = at + fragment.length;
    if (Digest.of(tail.subarray(Math.max(end - bytes, 0), end)) === digest && (await endsAt(skipped + end)))
      return skipped + end;
  }
  return undefined;
}
