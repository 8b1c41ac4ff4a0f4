import { createScanner } from 'jsonc-parser';
import { invalidArgument } from '../support/errors.js';
import { depthChange, isSameScalar, NumberText, stringifyExactly, tokensOf } from '../support/json.js';

type Container = Record<string, unknown> | unknown[];

interface Span {
  start: number;
  end: number;
}

/** An array's item or an object's property. Its value is at `start` to `end`, and its key, if any, begins at `from`. */
interface Member extends Span {
  from: number;
  key: string;
}

/** A member of the new value: what it is now, and the old member whose text it builds on. */
interface Pairing {
  key: string;
  value: unknown;
  old: Member | undefined;
}

/** A property's value that JavaScript would write in another way, such as 1.50 or 1e3. */
const ODD_NUMBER = /"\s*:\s*-?\d+(\.\d*0\b|(\.\d+)?[eE])/;

/** Writes a new value into the text of the old one. It looks only into the containers in which something has changed. */
export class JsonRewriter {
  readonly #text: string;
  readonly #indent: string | undefined;
  readonly #newline: string;
  #hasOddNumbers: boolean | undefined;
  #literals: Map<string, string | undefined> | undefined;

  constructor(text: string) {
    this.#text = text;
    this.#indent = text === '' ? '  ' : /\n([ \t]+)\S/.exec(text)?.[1];
    this.#newline = text.includes('\r\n') ? '\r\n' : '\n';
  }

  formatFile(value: unknown): string {
    return this.#format(value, this.#newline) + this.#newline;
  }

  rewrite(before: unknown, after: unknown): string {
    const text = this.#text;
    const span = { start: text.length - text.trimStart().length, end: text.trimEnd().length };
    return text.slice(0, span.start) + this.#render(span, before, after, this.#newline) + text.slice(span.end);
  }

  /** `margin` is the space before the member that the value belongs to. */
  #render(span: Span, before: unknown, given: unknown, margin: string): string {
    const after = plain(given);
    if (isSameJson(before, after)) return this.#text.slice(span.start, span.end);
    if (!isContainer(before) || !isContainer(after) || Array.isArray(before) !== Array.isArray(after))
      return this.#format(given, margin);
    refuseUnwritable(after);
    const members = this.#membersOf(span);
    const pairings = Array.isArray(after)
      ? pairItems(members, before as unknown[], after)
      : pairProperties(members, after);
    if (members.length === 0 || pairings.length === 0) return this.#format(after, margin);

    const between = (start: number, end: number): string => this.#text.slice(start, end);
    const [first, last] = [members[0]!, members.at(-1)!];
    const opening = between(span.start + 1, first.from);
    const colon = /\s*:\s*$/.exec(between(first.from, first.start))?.[0];
    const gapBefore = (index: number): string => between(members[index - 1]!.end, members[index]!.from);
    const usualGap =
      members.length > 1 ? gapBefore(members.length - 1) : `,${opening || (colon?.endsWith(' ') ? ' ' : '')}`;
    const gaps = new Map(members.slice(1).map((member, index) => [member, gapBefore(index + 1)]));
    const parts = pairings.map(({ key, value, old }, index) => {
      const gap = index === 0 ? opening : ((old && gaps.get(old)) ?? usualGap);
      if (!old) return gap + (colon ? JSON.stringify(key) + colon : '') + this.#format(value, gap);
      const oldValue = (before as Record<string, unknown>)[old.key];
      // Of two properties with one key, the later is the one that counts.
      const text = value === SHADOWED ? between(old.start, old.end) : this.#render(old, oldValue, value, gap);
      return gap + between(old.from, old.start) + text;
    });
    return this.#text[span.start] + parts.join('') + between(last.end, span.end);
  }

  #membersOf({ start }: Span): Member[] {
    const text = this.#text;
    const scanner = createScanner(text, true);
    const next = (): string => (scanner.scan(), text[scanner.getTokenOffset()]!);
    const members: Member[] = [];
    scanner.setPosition(start + 1);
    for (let token = next(); !'}]'.includes(token); token = next() === ',' ? next() : '}') {
      const from = scanner.getTokenOffset();
      const key = text[start] === '{' ? scanner.getTokenValue() : String(members.length);
      if (text[start] === '{') token = (next(), next());
      const valueStart = scanner.getTokenOffset();
      for (let depth = depthChange(token); depth > 0;) depth += depthChange(next());
      members.push({ key, from, start: valueStart, end: scanner.getPosition() });
    }
    return members;
  }

  /** A new value goes on one line, unless its neighbours have lines of their own. */
  #format(value: unknown, margin: string): string {
    const lineStart = /\r?\n[ \t]*$/.exec(margin)?.[0];
    const textOf = (inner: unknown, key: string): string | undefined => {
      const literal = typeof inner === 'number' ? this.#literalOf(inner, key) : undefined;
      if (literal === undefined) refuseUnwritable(inner);
      return literal;
    };
    const json = stringifyExactly(value, { indent: lineStart && this.#indent, textOf });
    if (json === undefined) throw invalidArgument(`a ${typeof value} has no JSON form`, 'Return a JSON value.');
    return json.replaceAll('\n', lineStart ?? '');
  }

  /** A number may have been moved. It is known by its key and its value or, if that has been rounded, by the value alone. */
  #literalOf(number: number, key: string): string | undefined {
    const isLong = (value: number): boolean => !Number.isFinite(value) || String(value).length >= 16;
    if (!isLong(number) && (key === '' || !(this.#hasOddNumbers ??= ODD_NUMBER.test(this.#text)))) return undefined;
    const idOf = (value: number, name: string): string => (isLong(value) ? String(value) : `${name}:${value}`);
    if (!this.#literals) {
      const known = (this.#literals = new Map<string, string | undefined>());
      let name = '';
      for (const token of tokensOf(this.#text)) {
        if (token.startsWith('"')) name = token;
        if (!/^-?\d/.test(token)) continue;
        const id = idOf(Number(token), name);
        known.set(id, known.has(id) && known.get(id) !== token ? undefined : token);
      }
    }
    return this.#literals.get(idOf(number, JSON.stringify(key)));
  }
}

const SHADOWED = Symbol('shadowed');

/** Old keys keep the file's order. A new key goes before the old one that follows it in the new value, or else last. */
function pairProperties(members: Member[], after: Record<string, unknown>): Pairing[] {
  const latest = new Map(members.map((member) => [member.key, member]));
  const keys = keysOf(after);
  const addedBefore = new Map<string, Pairing[]>();
  const [numbered, added]: [Pairing[], Pairing[]] = [[], []];
  for (const key of keys) {
    // JavaScript lists whole numbers first, whatever order they were given in.
    const isNumber = /^(0|[1-9]\d*)$/.test(key);
    if (!latest.has(key)) (isNumber ? numbered : added).push({ key, value: after[key], old: undefined });
    else addedBefore.set(key, isNumber ? [] : added.splice(0));
  }
  const kept = members.flatMap((old): Pairing[] => {
    const { key } = old;
    if (!addedBefore.has(key)) return [];
    return latest.get(key) === old
      ? [...addedBefore.get(key)!, { key, value: after[key], old }]
      : [{ key, value: SHADOWED, old }];
  });
  return [...kept, ...added, ...numbered];
}

/** An item builds on the old one that it is most like: an equal one, a near one in its place, one that starts alike, or any. */
function pairItems(members: Member[], before: unknown[], after: unknown[]): Pairing[] {
  const pairings = Array.from(after, (item): Pairing => ({ key: '', value: itemValue(item), old: undefined }));
  const unused = new Set(members.keys());
  const pair = (pairing: Pairing, index: number | undefined): void => {
    if (index !== undefined && unused.delete(index)) pairing.old = members[index];
  };
  for (let index = 0; index < after.length && isSameJson(before[index], after[index]); index++)
    pair(pairings[index]!, index);

  const firstProperty = (item: unknown): unknown => (isContainer(item) ? Object.entries(item)[0] : item);
  const pairAlike = (likeness: (item: unknown) => unknown): void => {
    const describe = (item: unknown): string | undefined => stringifyExactly(likeness(item));
    const alike = new Map<string | undefined, number[]>();
    for (const index of [...unused].reverse()) {
      const description = describe(before[index]);
      if (!alike.get(description)?.push(index)) alike.set(description, [index]);
    }
    for (const pairing of pairings)
      if (!pairing.old && unused.size > 0) pair(pairing, alike.get(describe(pairing.value))?.pop());
  };
  pairAlike((item) => item);
  for (const [index, pairing] of before.length === after.length ? pairings.entries() : [])
    if (!pairing.old && isMostlySame(before[index], pairing.value)) pair(pairing, index);
  pairAlike(firstProperty);
  pairAlike(isContainer);
  return pairings;
}

function isMostlySame(before: unknown, after: unknown): boolean {
  if (!isContainer(before) || !isContainer(after)) return false;
  const members = Object.entries(before);
  const same = members.filter(([key, value]) => isSameJson(value, (after as Record<string, unknown>)[key]));
  return 2 * same.length >= members.length;
}

/** Whether `given` would be written as the value that `before` was read from. The order of keys does not count. */
export function isSameJson(before: unknown, given: unknown): boolean {
  const after = plain(given);
  if (!isContainer(before) || !isContainer(after)) return isSameScalar(before, after);
  if (Array.isArray(before) || Array.isArray(after)) {
    if (!Array.isArray(before) || !Array.isArray(after) || before.length !== after.length) return false;
    return before.every((item, index) => isSameJson(item, itemValue(after[index])));
  }
  const keys = keysOf(after);
  if (after instanceof Map || after instanceof Set || keys.length !== Object.keys(before).length) return false;
  return keys.every((key) => Object.hasOwn(before, key) && isSameJson(before[key], after[key]));
}

export function isContainer(value: unknown): value is Container {
  return typeof value === 'object' && value !== null && !(value instanceof NumberText);
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return isContainer(value) && !Array.isArray(value);
}

/** `JSON.stringify` would write these as `null` or `{}`. */
function refuseUnwritable(value: unknown): void {
  if (typeof value === 'number' && !Number.isFinite(value))
    throw invalidArgument(
      `the new value has ${value} in it, which JSON cannot hold`,
      'Check for a missing field in a sum.',
    );
  if (value instanceof Map || value instanceof Set)
    throw invalidArgument(
      `the new value has a ${value.constructor.name} in it, which JSON cannot hold`,
      'Turn it into an object or an array.',
    );
}

/** What `JSON.stringify` makes of a value such as a date. */
function plain(value: unknown): unknown {
  if (!isContainer(value)) return value;
  if ('toJSON' in value && typeof value.toJSON === 'function') return (value as { toJSON(): unknown }).toJSON();
  return value instanceof Number || value instanceof String || value instanceof Boolean ? value.valueOf() : value;
}

const isOmitted = (value: unknown): boolean =>
  value === undefined || typeof value === 'function' || typeof value === 'symbol';
const itemValue = (item: unknown): unknown => (isOmitted(item) ? null : item);
const keysOf = (object: Record<string, unknown>): string[] =>
  Object.keys(object).filter((key) => !isOmitted(object[key]));
