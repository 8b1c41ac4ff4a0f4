import type { Action } from '../../config/config.js';
import type { Content } from '../../files/content.js';
import { Absent, type Change, refuseEmptying, type RewriteContext } from '../../files/edit.js';
import { joined, toBytes } from '../../support/bytes.js';
import { digestOf } from '../version.js';
import { asLines, findLineStart, NEWLINE } from './lines.js';
import { ALLOW_EMPTY, callFilter, committing, filter, TARGET_TIMEOUT_MS, type Work } from './work.js';

type Merge = Action & { kind: 'merge' };

export async function merge(work: Work, action: Merge): Promise<void> {
  const { context, version, values } = work;
  const { editor } = context.share;
  const target = context.rule.place(action.target, values);
  const mergedBytes = await bytesMergedBefore(work);
  work.invocation.mergedBytes = mergedBytes;
  const change = action.program
    ? filtering(work, action, target)
    : await appending(version.content, mergedBytes, action);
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
  if (!handled || handled.bytes > content.stat.size) return 0;
  return (await digestOf(content.chunks(0, handled.bytes))) === handled.digest ? handled.bytes : 0;
}

function filtering(work: Work, { initial }: Merge, target: string): Change {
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

async function appending(source: Content, mergedBytes: number, { format, initial }: Merge): Promise<Change> {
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
  const apply = async ({ base, copyBase, write }: RewriteContext): Promise<boolean> => {
    // The start of a line that was merged before the rest had come gives way to the whole line, if it is still the last.
    const { size } = base!.stat;
    const end = await base!.tail((fragment?.length ?? 0) + 1);
    const isOwnLine = fragment && (size === fragment.length || end[0] === NEWLINE);
    if (isOwnLine && end.subarray(-fragment.length).equals(fragment)) {
      for await (const chunk of base!.chunks(0, size - fragment.length)) await write(chunk);
    } else {
      await copyBase();
      for (const piece of lead(end.at(-1))) await write(piece);
    }
    for await (const chunk of arrival()) await write(chunk);
    return true;
  };
  return { kind: 'rewrite', apply };
}
