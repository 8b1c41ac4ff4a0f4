import type { ComponentChildren, JSX } from 'preact';
import { useState } from 'preact/hooks';
import { count } from './text.js';

export type Column<Row> = [heading: string, cell: (row: Row) => ComponentChildren, kind?: 'number' | 'actions'];

interface TableProps<Row> {
  label: string;
  rows: Row[];
  columns: Column<Row>[];
  keyOf: (row: Row) => string | number;
  none: string;
  /** How many rows are shown before the reader asks for more. */
  first?: number;
}

/** On a narrow screen each row becomes a card, whose cells take their labels from `data-label`. */
export function Table<Row>({ label, rows, columns, keyOf, none, first = 50 }: TableProps<Row>): JSX.Element {
  const [limit, setLimit] = useState(first);
  if (rows.length === 0) return <p class="none">{none}</p>;
  return (
    <>
      <div class="card">
        <table aria-label={label}>
          <thead>
            <tr>
              {columns.map(([heading, , kind]) => (
                <th scope="col" class={kind}>
                  <span>{heading}</span>
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.slice(0, limit).map((row) => (
              <tr key={keyOf(row)}>
                {columns.map(([heading, cell, kind]) => (
                  <td data-label={heading} class={kind}>
                    <div>{cell(row)}</div>
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {rows.length > limit && (
        <button class="more" onClick={() => setLimit(limit * 4)}>
          Show more ({count(limit)} of {count(rows.length)})
        </button>
      )}
    </>
  );
}

const FIRST_ITEMS = 25;
const MAX_ITEMS = 1000;

/** For a list that the server cuts short. It is asked for one more item than is shown, to learn whether there are more. */
export function useLimit(): {
  limit: number;
  shown: <T>(items: T[]) => T[];
  more: (items: unknown[]) => ComponentChildren;
} {
  const [size, setSize] = useState(FIRST_ITEMS);
  const grow = (): void => setSize(Math.min(size * 4, MAX_ITEMS));
  const offer =
    size < MAX_ITEMS ? (
      <button class="more" onClick={grow}>
        Show more
      </button>
    ) : (
      <p class="none">The command line lists the rest.</p>
    );
  return { limit: size + 1, shown: (items) => items.slice(0, size), more: (items) => items.length > size && offer };
}
