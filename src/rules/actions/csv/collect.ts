import { type CastingContext, stringify } from 'csv-stringify/sync';
import type { Content } from '../../../files/content.js';
import type { Change, RewriteContext } from '../../../files/edit.js';
import { Spool } from '../../../files/spool.js';
import { joined } from '../../../support/bytes.js';
import { UnfitFile } from '../../jobs.js';
import { copyWithoutFragment, mayWithdraw } from '../fragment.js';
import { NEWLINE } from '../lines.js';
import type { Work } from '../work.js';
import { assertIsHeader, type Layout, matchColumns, readLayout, readRows, START_BYTES } from './table.js';

// `format: csv`. An arrival is checked and rewritten in the target's layout before the target is locked, so a bad file
// leaves no trace there and a large one holds up nobody. Under the lock, the target's header is checked again.

export interface CsvMerge {
  target: string;
  initial: string;
  /** How much of the source has been merged before, as an earlier version. */
  mergedBytes: number;
}

const IN_MEMORY_BYTES = 1 << 20;
const PARSED_AT_ONCE = 64 << 10;

/** Another file has given the target its header since it was read. */
class LayoutChanged extends Error {}

export async function collect(work: Work, merge: CsvMerge, commit: (change: Change) => Promise<void>): Promise<void> {
  const { context, version } = work;
  const rows = new Spool(IN_MEMORY_BYTES);
  try {
    for (;;) {
      const start = await context.share.readWith(merge.target, (target, length) =>
        target.slice(0, Math.min(length, START_BYTES)),
      );
      const present = targetLayout(merge, start?.length ? start : Buffer.from(merge.initial));
      const source = readLayout(await version.content.slice(0, START_BYTES), present?.columns);
      if (!source) return;
      if (!present) assertIsHeader(source.columns);
      const layout = present ?? {
        delimiter: /\.tsv$/i.test(merge.target) ? '\t' : ',',
        newline: '\n',
        columns: source.columns.map((name) => name.trim()),
      };
      const fragment = await convert(version.content, source, layout, merge.mergedBytes, rows);
      await version.assertCurrent();
      try {
        return await commit(appending(work, merge, layout, rows, fragment));
      } catch (error) {
        if (!(error instanceof LayoutChanged)) throw error;
      }
      await rows.clear();
    }
  } finally {
    await rows.clear();
  }
}

function targetLayout({ target }: CsvMerge, start: Buffer): Layout | undefined {
  try {
    const layout = readLayout(start);
    // One column shows no separator.
    return layout?.columns.length === 1 && /\.tsv$/i.test(target) ? { ...layout, delimiter: '\t' } : layout;
  } catch (error) {
    throw error instanceof UnfitFile
      ? new UnfitFile(`the target ${target} cannot be added to: ${error.message}`, error.hint)
      : error;
  }
}

function format(rows: string[][], { delimiter, newline, columns }: Layout): Buffer {
  // The separator is found again from the header, so where that leaves a doubt, whatever could pass for one is quoted.
  const isDoubtful = columns.length === 1 || columns.some((name) => /[,;\t|]/.test(name));
  const quoted = isDoubtful ? /[\r\n,;\t|]/ : /[\r\n]/;
  if (delimiter !== '\t' || isDoubtful)
    return Buffer.from(stringify(rows, { delimiter, record_delimiter: newline, quoted_match: quoted }));
  // `cut` and most other readers of tabs know no quotes, so a value gets them only if it would otherwise be misread.
  // A row with a value that starts with a quote is read back strictly, and so has to be quoted throughout.
  const isStrict = (row: string[]): boolean => row.some((value) => value.startsWith('"'));
  const string = (value: string, { records }: CastingContext): string | { value: string; quote: false } =>
    value.includes('"') && !/[\t\r\n]/.test(value) && !isStrict(rows[records]!) ? { value, quote: false } : value;
  return Buffer.from(stringify(rows, { delimiter, record_delimiter: newline, quoted_match: quoted, cast: { string } }));
}

/** Writes the rows that are new. Resolves to the line that an earlier merge has made of a row that was not whole yet. */
async function convert(
  content: Content,
  source: Layout & { offset: number },
  target: Layout,
  mergedBytes: number,
  into: Spool,
): Promise<Buffer | undefined> {
  const order = matchColumns(source.columns, target.columns);
  const lines = (rows: string[][]): Buffer =>
    format(
      rows.map((row) => order.map((index) => row[index]!)),
      target,
    );
  const rowsUpTo = (end: number): AsyncGenerator<string[][]> =>
    readRows(inPieces(content.chunks(source.offset, end)), source);
  let [merged, last]: [number, string[] | undefined] = [0, undefined];
  if (mergedBytes > source.offset)
    for await (const rows of rowsUpTo(mergedBytes)) [merged, last] = [merged + rows.length, rows.at(-1) ?? last];

  let fragment: Buffer | undefined;
  for await (const rows of rowsUpTo(Infinity)) {
    const again = rows[merged - 1];
    if (again && !lines([again]).equals(lines([last!]))) [fragment, merged] = [lines([last!]), merged - 1];
    await into.write(lines(rows.slice(merged)));
    merged = Math.max(merged - rows.length, 0);
  }
  // A merged row that is no row any more was the start of a repeated header.
  return merged > 0 ? lines([last!]) : fragment;
}

/** The parser keeps parts of what it is given, and the rows of a whole chunk would take many times its size. */
async function* inPieces(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  for await (const chunk of chunks)
    for (let start = 0; start < chunk.length; start += PARSED_AT_ONCE)
      yield Buffer.from(chunk.subarray(start, start + PARSED_AT_ONCE));
}

function appending(work: Work, merge: CsvMerge, layout: Layout, rows: Spool, fragment: Buffer | undefined): Change {
  /** What has to come between the target and the rows. */
  const lead = (start: Buffer, lastByte: number | undefined): Uint8Array[] => {
    const initial = Buffer.from(lastByte === undefined ? merge.initial : '');
    const present = targetLayout(merge, lastByte === undefined ? initial : start);
    const isSame = (other: Layout): boolean => format([other.columns], other).equals(format([layout.columns], layout));
    if (present && !isSame(present)) throw new LayoutChanged();
    const isOpen = (lastByte ?? initial.at(-1) ?? NEWLINE) !== NEWLINE;
    return [
      initial,
      Buffer.from(isOpen && present ? layout.newline : ''),
      ...(present ? [] : [format([layout.columns], layout)]),
    ];
  };
  const { bytes } = rows;
  if (bytes && !fragment)
    return {
      kind: 'extend',
      apply: async (lastByte, start) => joined([...lead(await start(START_BYTES), lastByte), bytes]),
    };
  const apply = async (rewrite: RewriteContext): Promise<boolean> => {
    const pieces = lead(await rewrite.start(START_BYTES), (await rewrite.base!.tail(1))[0]);
    await copyWithoutFragment(work, rewrite, fragment);
    for (const piece of pieces) await rewrite.write(piece);
    for await (const chunk of rows.chunks()) await rewrite.write(chunk);
    return true;
  };
  return { kind: 'rewrite', appends: !mayWithdraw(work, fragment), apply };
}
