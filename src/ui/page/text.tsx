import type { JSX } from 'preact';
import { formatDuration } from '../../support/format-duration.js';
import { printable, printableLines } from '../../support/text.js';
import type { Trouble } from './api.js';
import { linkTo } from './route.js';

// Names and errors come from whoever can write in a share. They are only ever text nodes, with their control and
// direction characters made visible.

export const count = (number: number): string => number.toLocaleString('en');

export function age(ms: number | null): string {
  if (ms === null) return '–';
  return ms < 1000 ? '<1s' : formatDuration(Math.round(ms / 1000) * 1000);
}

export const ago = (ms: number | null): string => (ms === null ? 'never' : `${age(ms)} ago`);

export const sentence = (text: string): string =>
  printable(text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, '.'));

/** JSON has turned the date into text. */
export function When({ at }: { at: Date }): JSX.Element {
  const date = new Date(at);
  return (
    <time dateTime={date.toISOString()} title={date.toLocaleString()}>
      {ago(Date.now() - date.getTime())}
    </time>
  );
}

export function Count({ of, alarm = false }: { of: number; alarm?: boolean }): JSX.Element {
  return <span class={of === 0 ? 'quiet' : alarm ? 'bad' : ''}>{count(of)}</span>;
}

/** It leads to what `why` says of the path. */
export function PathLink({ path }: { path: string }): JSX.Element {
  return (
    <a class="path" href={linkTo('why', { path })}>
      {printable(path)}
    </a>
  );
}

export function Output({ text }: { text: string }): JSX.Element {
  return <pre tabIndex={0}>{printableLines(text.replace(/\r$/gm, '').replaceAll('\t', '  '))}</pre>;
}

export function TroubleNote({ trouble }: { trouble: Trouble }): JSX.Element {
  return (
    <p class="notice bad" role="alert">
      {sentence(trouble.message)} {printable(trouble.hint)}
    </p>
  );
}
