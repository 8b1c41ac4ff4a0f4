import type { MergeAction } from '../../config/actions/merge.js';
import { Absent, type Change, refuseEmptying, type RewriteContext } from '../../files/edit.js';
import { joined, toBytes } from '../../support/bytes.js';
import { UnfitFile } from '../jobs.js';
import { startsWith } from '../version.js';
import { collect } from './csv/collect.js';
import { copyWithoutFragment, mayWithdraw, notingEnding } from './fragment.js';
import { asLines, findLineStart, NEWLINE } from './lines.js';
import { ALLOW_EMPTY, callFilter, committing, filter, TARGET_TIMEOUT_MS, type Work } from './work.js';

/** An addition of no more than this is checked for being mere white space. */
const MAX_BLANK_BYTES = 4096;

export async function merge(work: Work, action: MergeAction): Promise<void> {
  const { context, version, values, invocation } = work;
  const { content } = version;
  // At the top {reldir} is a dot, which would make the target a hidden file.
  if (values.reldir === '.' && /\/\{reldir\}[^/]+$/.test(action.place))
    throw new UnfitFile(
      'it lies directly in the watched folder, and its target is named after a subfolder',
      'Move it into one.',
    );
  const target = context.rule.place(action.place, values);
  const mergedBytes = await bytesMergedBefore(work);
  work.merged = { bytes: content.stat.size, target };
  if (!action.program) {
    const mayEndInFragment = action.format !== 'bytes' && (await content.tail(1))[0] !== NEWLINE;
    const add = (change: Change): Promise<void> =>
      commit(work, action, target, mayEndInFragment ? notingEnding(work, change) : change);
    if (action.format === 'csv') return collect(work, { mergedBytes, target, initial: action.initial }, add);
    return add(await appending(work, mergedBytes, action));
  }
  // A final newline that comes late is no record, and most filters would fail on it.
  const isShort = mergedBytes > 0 && content.stat.size - mergedBytes <= MAX_BLANK_BYTES;
  if (isShort && !String(await content.slice(mergedBytes, content.stat.size)).trim()) return;
  await invocation.onBytesFrom(mergedBytes, () => commit(work, action, target, filtering(work, action, target)));
}

async function commit(work: Work, action: MergeAction, target: string, change: Change): Promise<void> {
  const { context, version } = work;
  const { editor } = context.share;
  // Where the source is read again after its digest was taken, it must still be the same.
  const options = committing(work, change.kind === 'extend' ? undefined : () => version.assertCurrent());

  for (;;) {
    try {
      return await editor.edit(target, change, { ...options, mustExist: true });
    } catch (error) {
      if (!(error instanceof Absent)) throw error;
    }
    // The target is created by a commit of its own, since only a rename's outcome can be found out after a crash.
    const create: Change = { kind: 'transform', apply: (content) => (content ? undefined : toBytes(action.initial)) };
    await editor.edit(target, create, { fromRule: true, makeFolder: true, timeout: TARGET_TIMEOUT_MS });
  }
}

/** The length of the last version that was merged, if this one starts with it. */
async function bytesMergedBefore({ entry: { handled }, version: { content } }: Work): Promise<number> {
  if (!handled?.bytes) return 0;
  for (const start of [handled.rewritten, { digest: handled.digest, bytes: handled.bytes }])
    if (start && (await startsWith(content, start))) return start.bytes;
  return 0;
}

function filtering(work: Work, { initial }: MergeAction, target: string): Change {
  const start = Buffer.from(initial);
  // Printing nothing is what jq does when it gets no input, and the arrival would be lost.
  const refuseNothing = (targetBytes: number, printedBytes: number): void => {
    if (!work.context.rule.config.allowEmpty)
      refuseEmptying(
        target,
        targetBytes + work.version.content.stat.size,
        printedBytes,
        `Give the target's first content in initial. ${ALLOW_EMPTY}`,
      );
  };
  if (work.invocation.argv) {
    const apply = async (rewrite: RewriteContext): Promise<boolean> => {
      const { size } = rewrite.base!.stat;
      refuseNothing(size, (await filter(work, size > 0 ? rewrite.base! : start, rewrite))!.bytes);
      return true;
    };
    return { kind: 'rewrite', apply };
  }
  const apply = async (content: Buffer | undefined): Promise<Uint8Array | undefined> => {
    const result = await callFilter(work.invocation, content?.length ? content : start);
    if (result) refuseNothing(content?.length ?? 0, result.length);
    return result;
  };
  return { kind: 'transform', apply };
}

async function appending(work: Work, mergedBytes: number, { format, initial }: MergeAction): Promise<Change> {
  const source = work.version.content;
  const isLines = format === 'lines';
  const { from, fragment } = isLines ? await findLineStart(source, mergedBytes) : { from: mergedBytes };
  const arrival = (): AsyncIterable<Uint8Array> => (isLines ? asLines(source, from) : source.chunks(from));
  /** What has to come between the target and the arrival. */
  const lead = (lastByte: number | undefined): Uint8Array[] => {
    const start = lastByte === undefined ? [toBytes(initial)] : [];
    return isLines && (lastByte ?? start[0]!.at(-1) ?? NEWLINE) !== NEWLINE
      ? [...start, Uint8Array.of(NEWLINE)]
      : start;
  };

  if (source.bytes && !fragment) {
    const pieces: Uint8Array[] = [];
    for await (const piece of arrival()) if (piece.length > 0) pieces.push(piece);
    return { kind: 'extend', apply: (lastByte) => joined(pieces.length > 0 ? [...lead(lastByte), ...pieces] : []) };
  }
  const apply = async (rewrite: RewriteContext): Promise<boolean> => {
    const { base, write } = rewrite;
    await copyWithoutFragment(work, rewrite, fragment);
    for (const piece of lead((await base!.tail(1))[0])) await write(piece);
    for await (const chunk of arrival()) await write(chunk);
    return true;
  };
  return { kind: 'rewrite', appends: !mayWithdraw(work, fragment), apply };
}
