import { ignore } from '../support/async.js';
import { hidePasswords, printable, printableLines, withoutPasswords } from '../support/text.js';
import { formatDuration } from '../support/format-duration.js';

/** Resolves once the text has been handed over, and rejects if nobody is reading. */
export function write(text: string | Uint8Array): Promise<void> {
  if (process.stdout.listenerCount('error') === 0) process.stdout.on('error', ignore);
  return new Promise((resolve, reject) => process.stdout.write(text, (error) => (error ? reject(error) : resolve())));
}

export async function writeAll(chunks: AsyncIterable<Uint8Array>): Promise<void> {
  for await (const chunk of chunks) await write(chunk);
}

/** Prints lines that may have names or messages in them. */
export function say(...lines: string[]): Promise<void> {
  return sayAll(lines);
}

/** For more lines than a call can have arguments. */
export function sayAll(lines: string[]): Promise<void> {
  return write(lines.map((line) => `${printable(hidePasswords(line))}\n`).join(''));
}

export function sayJson(value: unknown): Promise<void> {
  return write(`${printableLines(JSON.stringify(value, withoutPasswords, 2))}\n`);
}

export function note(message: string): void {
  console.error(`pathlock: ${printable(hidePasswords(message))}`);
}

export const indent = (spaces: number, lines: string[]): string[] => lines.map((line) => ' '.repeat(spaces) + line);

/** A duration for a table's cell. */
export const age = (ms: number | null): string => (ms === null ? '-' : formatDuration(Math.max(ms, 0)));

/** Lines in columns. The first row is the heading. */
export function table(rows: (string | number)[][]): string[] {
  const cells = rows.map((row) => row.map((cell) => printable(String(cell))));
  const widths = cells[0]!.map((_, column) =>
    cells.reduce((widest, row) => Math.max(widest, row[column]?.length ?? 0), 0),
  );
  return cells.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column]!))
      .join('  ')
      .trimEnd(),
  );
}
