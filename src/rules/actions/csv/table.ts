import { TextDecoder } from 'node:util';
import { CsvError, type Options, parse } from 'csv-parse';
import { parse as parseAll } from 'csv-parse/sync';
import { UnfitFile } from '../../jobs.js';

// Reading a table as spreadsheets save it. Nothing here changes a value.

/** How a table is written. */
export interface Layout {
  delimiter: string;
  newline: string;
  columns: string[];
}

/** A header has to end within this much of a file's start. */
export const START_BYTES = 64 << 10;
const MAX_ROW_BYTES = 16 << 20;
const DELIMITERS = [',', ';', '\t', '|'];
/** Excel reads this line, and some programs write it. */
const DELIMITER_LINE = /^"?sep=(.)"?\r?\n/i;
const SAMPLE_ROWS = 20;
const HAS_TITLE = 'If there is a title above the header, remove it.';

const optionsFor = (delimiter: string): Options => ({
  delimiter,
  record_delimiter: ['\r\n', '\n', '\r'],
  relax_column_count: true,
  // A quote inside a value that is not quoted, as in 5" nail, is part of the value.
  relax_quotes: true,
  max_record_size: MAX_ROW_BYTES,
});

const isBlank = (row: string[]): boolean =>
  row.every((value) => value === '') || (row.length === 1 && row[0]!.trim() === '');

const foldColumn = (name: string): string => name.trim().normalize('NFC').toLowerCase();

/**
 * Finds a table's layout in its first bytes, and where its text begins. Gives nothing for a table with no header.
 * Of the separators that fit, one that gives the `expected` columns wins.
 */
export function readLayout(start: Buffer, expected?: string[]): (Layout & { offset: number }) | undefined {
  if (start.includes(0) || ['fffe', 'feff'].includes(start.toString('hex', 0, 2)))
    throw notUtf8('UTF-16, or not text at all');
  const whole = decode(newDecoder(), start);
  const [, bom = ''] = /^(\ufeff?)/.exec(whole)!;
  const [named = '', delimiter] = DELIMITER_LINE.exec(whole.slice(bom.length)) ?? [];
  const text = whole.slice(bom.length + named.length);
  const readings = (delimiter ? [delimiter] : DELIMITERS).map((each) => {
    const all = parseAll(text, { ...optionsFor(each), skip_records_with_error: true });
    // The last row of a sample may be cut short.
    const rows = (start.length < START_BYTES ? all : all.slice(0, -1))
      .filter((row) => !isBlank(row))
      .slice(0, SAMPLE_ROWS);
    const header = rows[0] ?? [];
    return { delimiter: each, rows, columns: header.slice(0, header.findLastIndex((name) => name.trim() !== '') + 1) };
  });
  // A separator that cuts through a quoted name leaves quotes in the names.
  const isUncut = ({ columns }: { columns: string[] }): boolean => columns.length > 1 && !columns.join().includes('"');
  const candidates = readings.some(isUncut)
    ? readings.filter((each) => isUncut(each) || each.columns.length <= 1)
    : readings;
  if (candidates.some(({ rows }) => rows.length === 0) && /^[\s,;|"]*$/.test(text) && start.length < START_BYTES)
    return undefined;

  const wanted = expected?.map(foldColumn).sort().join('\0');
  const [widest, second] = candidates.toSorted((a, b) => b.columns.length - a.columns.length);
  const matching = candidates.filter(({ columns }) => columns.map(foldColumn).sort().join('\0') === wanted);
  const fitting = candidates.filter(
    ({ columns, rows }) => columns.length > 1 && rows.every((row) => row.length === rows[0]!.length),
  );
  if (matching.length === 0 && fitting.length > 1 && widest!.columns.length === second!.columns.length)
    throw new UnfitFile(
      `its separator could be ${fitting.map((each) => JSON.stringify(each.delimiter)).join(' or ')}`,
      "Give the target's header in initial.",
    );
  const { columns, ...chosen } =
    matching[0] ?? fitting.toSorted((a, b) => b.columns.length - a.columns.length)[0] ?? widest!;
  if (columns.length === 0)
    throw new UnfitFile(
      `it has no header in its first ${START_BYTES >> 10} KiB`,
      'Check for a quote that is never closed.',
    );
  const isTitle =
    columns.length === 1 &&
    candidates.some(({ rows }) => rows.length > 1 && rows.slice(1).every((row) => row.length > 1));
  if (isTitle && matching.length === 0)
    throw new UnfitFile(`its first line, ${shown(columns)}, has one column and the rest have more`, HAS_TITLE);
  const twice = columns.find(
    (name, index) => columns.findIndex((other) => foldColumn(other) === foldColumn(name)) < index,
  );
  if (twice !== undefined)
    throw new UnfitFile(
      `its header, ${shown(columns)}, has the name "${twice}" twice`,
      `Give each column a name of its own. ${HAS_TITLE}`,
    );
  const newline = /\r?\n/.exec(text)?.[0] ?? '\n';
  return { delimiter: chosen.delimiter, newline, columns, offset: Buffer.byteLength(bom + named) };
}

/** A new target has no columns to hold its first file against, so a title or a row of values has to be told by its look. */
export function assertIsHeader(columns: string[]): void {
  const odd = columns.find((name) => /^[\d\s.,:/+-]*$/.test(name));
  if (odd === undefined) return;
  throw new UnfitFile(
    `its first line, ${shown(columns)}, does not look like a header, since "${odd}" is no name`,
    `${HAS_TITLE} If these are the columns, give them in initial.`,
  );
}

/** For each of the target's columns, where the source has it. */
export function matchColumns(source: string[], target: string[]): number[] {
  const names = source.map(foldColumn);
  const order = target.map((name) => names.indexOf(foldColumn(name)));
  if (source.length === target.length && !order.includes(-1)) return order;
  const hint = `Deliver it with the target's columns, in any order. ${order.every((index) => index < 0) ? HAS_TITLE : ''}`;
  throw new UnfitFile(`its columns are ${shown(source)}, and the target's are ${shown(target)}`, hint.trim());
}

/** The rows below the header, some at a time. Each has exactly the header's columns. */
export async function* readRows(
  chunks: AsyncIterable<Buffer>,
  { delimiter, columns }: Layout,
): AsyncGenerator<string[][]> {
  const decoder = newDecoder();
  let rows: string[][] = [];
  let hasHeader = false;
  const names = columns.map(foldColumn);
  const parser = parse({
    ...optionsFor(delimiter),
    raw: true,
    on_record(given, { lines }) {
      const { record: row, raw } = given as unknown as { record: string[]; raw: string };
      if (isBlank(row)) return null;
      // The relaxed parser keeps the opening quote of a value that is not closed properly, which may have swallowed rows.
      if (row.some((value) => value.startsWith('"'))) assertWellQuoted(raw, delimiter, lines);
      if (delimiter === '\t') refuseSwallowedRows(row, raw, columns.length, lines);
      // A spreadsheet pads every row with the empty cells of columns that were once in use.
      if (row.length < columns.length || row.slice(columns.length).some((value) => value.trim() !== ''))
        throw new UnfitFile(
          `line ${lines} has ${row.findLastIndex((value, index) => value !== '' || index < columns.length) + 1} values, and the header has ${columns.length}`,
          `Put quotes around a value that has a separator in it. ${HAS_TITLE}`,
        );
      if (hasHeader && !repeatsHeader(row, names, lines)) rows.push(row);
      hasHeader = true;
      return null;
    },
  })
    .on('error', () => undefined)
    .resume();
  const feed = (chunk: Buffer | undefined): Promise<void> =>
    new Promise((resolve, reject) => {
      const done = (error?: Error | null): void => (error ? reject(error) : resolve());
      if (chunk?.includes(0)) throw notUtf8('not text');
      decode(decoder, chunk);
      if (chunk) parser.write(chunk, done);
      else parser.end(done);
    });
  try {
    for await (const chunk of chunks) {
      await feed(chunk);
      yield rows;
      rows = [];
    }
    await feed(undefined);
    yield rows;
  } catch (error) {
    throw error instanceof CsvError
      ? new UnfitFile(`it is not valid CSV: ${error.message}`, 'Check for a quote that is never closed.')
      : error;
  } finally {
    parser.destroy();
  }
}

/** Exports that have been joined with `cat` have their header again, perhaps with its BOM. A single column proves nothing. */
function repeatsHeader(row: string[], names: string[], line: number): boolean {
  const nameAt = (index: number): string => foldColumn(row[index]!.replace(/^\ufeff"(.*)"$/s, '$1'));
  if (names.length === 1 || !names.every((_, index) => names.includes(nameAt(index)))) return false;
  if (names.every((name, index) => name === nameAt(index))) return true;
  if (new Set(names.map((_, index) => nameAt(index))).size < names.length) return false;
  throw new UnfitFile(
    `line ${line} repeats the header with its columns in another order`,
    'Deliver each of the joined tables as a file of its own.',
  );
}

/** Many programs write tabs and never quote. A quote at the start of such a value would take in the rows up to the next. */
function refuseSwallowedRows(row: string[], raw: string, width: number, line: number): void {
  if (!row.some((value) => value.includes('\t') && /[\r\n]/.test(value))) return;
  const lines = raw.split(/[\r\n]+/).filter(Boolean);
  if (lines.every((each) => each.split('\t').length >= width))
    throw new UnfitFile(
      `the ${lines.length} lines up to line ${line} could be one row with a quoted value, or a row each with quotes in their values`,
      'Save it as CSV, where such values are quoted, or take the quote off the start of the value.',
    );
}

function assertWellQuoted(row: string, delimiter: string, line: number): void {
  try {
    parseAll(row, { ...optionsFor(delimiter), relax_quotes: false });
  } catch {
    throw new UnfitFile(
      `the row that ends on line ${line} has a stray quote`,
      'Write a quote inside a quoted value twice.',
    );
  }
}

const newDecoder = (): TextDecoder => new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });

/** Without bytes, the text is at its end. */
function decode(decoder: TextDecoder, bytes: Buffer | undefined): string {
  try {
    return decoder.decode(bytes, { stream: bytes !== undefined });
  } catch {
    throw notUtf8('not UTF-8');
  }
}

function shown(columns: string[]): string {
  return JSON.stringify(columns).slice(0, 300);
}

function notUtf8(what: string): UnfitFile {
  return new UnfitFile(`it is ${what}`, 'Save it as "CSV UTF-8".');
}
