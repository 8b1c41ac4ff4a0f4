import { randomUUID } from 'node:crypto';
import { createScanner } from 'jsonc-parser';

// JSON whose numbers keep their digits. Node 20's parser does not show a number's text, so a number that needs care
// passes through it as a string that starts with a random mark.

const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}([^"]*)"`, 'g');
const MAY_BE_ROUNDED = /(?<![\d.])\d{16}/;
const MAX_INTEGER_DIGITS = 1000;

const isLong = (token: string): boolean => token.length <= MAX_INTEGER_DIGITS && /^-?\d{16,}$/.test(token);
/** For a value that is only passed on: an integer that a number would print with other digits. */
export const isRounded = (digits: string): boolean => String(Number(digits)) !== digits;
/** For a value that is calculated with: any integer to which a number cannot add 1. */
export const isUnsafe = (digits: string): boolean => !Number.isSafeInteger(Number(digits));

/** Like `JSON.parse`, but the integers that `needsBigint` picks are of that type. */
export function parseExactly(text: string, needsBigint: (digits: string) => boolean): unknown {
  const plain: unknown = JSON.parse(text);
  if (!MAY_BE_ROUNDED.test(text)) return plain;
  return parseMarking(text, (token) => isLong(token) && needsBigint(token), BigInt) ?? plain;
}

/** A number that JavaScript would write in another way, such as 2.0 or one with 20 decimals. */
export class NumberText {
  readonly text: string;

  constructor(text: string) {
    this.text = text;
  }

  toJSON(): number {
    return Number(this.text);
  }
}

/** Whether two scalars are the same. Numbers count by their exact values, however they are held or spelt. */
export function isSameScalar(one: unknown, other: unknown): boolean {
  if (one === other) return true;
  if (typeof one === typeof other && !(one instanceof NumberText)) return false;
  const value = exactValue(one);
  return value !== undefined && value === exactValue(other);
}

/** A number's digits without the zeros around them, and its exponent. */
function exactValue(scalar: unknown): string | undefined {
  const isPlain = typeof scalar === 'number' || typeof scalar === 'bigint';
  const text = scalar instanceof NumberText ? scalar.text : isPlain ? String(scalar) : '';
  const [, sign, whole, fraction = '', exponent = '0'] = /^(-?)(\d+)(?:\.(\d+))?(?:e([+-]?\d+))?$/i.exec(text) ?? [];
  if (whole === undefined) return undefined;
  const digits = whole + fraction;
  const [start, end] = [digits.search(/[1-9]/), digits.search(/[1-9]0*$/) + 1];
  return start < 0 ? '0' : `${sign}${digits.slice(start, end)}e${Number(exponent) + whole.length - end}`;
}

/** For a document that is to be patched, in which two numbers that differ must not pass for the same. */
export function parseWithoutRounding(text: string): unknown {
  return /[\d.]{16}|\de[+-]?\d{3}/i.test(text) ? parseKeepingNumbers(text) : JSON.parse(text);
}

/** For a value that is to be written into a document with each number as it is spelt here. */
export function parseKeepingNumbers(text: string): unknown {
  const plain: unknown = JSON.parse(text);
  const isBigint = (token: string): boolean => isLong(token) && isUnsafe(token);
  const needsCare = (token: string): boolean => /^-?\d/.test(token) && (isRounded(token) || isBigint(token));
  return parseMarking(text, needsCare, (token) => (isBigint(token) ? BigInt(token) : new NumberText(token))) ?? plain;
}

/** Gives nothing if no token needs care. */
function parseMarking(
  text: string,
  needsCare: (token: string) => boolean,
  revive: (token: string) => unknown,
): unknown {
  const marked = mapTokens(text, (token) => (needsCare(token) ? `"${MARK}${token}"` : token));
  if (!marked.includes(MARK)) return undefined;
  return JSON.parse(marked, (_, value: unknown) =>
    typeof value === 'string' && value.startsWith(MARK) ? revive(value.slice(MARK.length)) : value,
  );
}

export interface StringifyOptions {
  indent?: string | undefined;
  /** Sees each bigint, and may throw. */
  checkBigint?: (value: bigint) => void;
  /** Sees each other value, and may throw, or give the text of a number. */
  textOf?: (value: unknown, key: string) => string | undefined;
}

/** Like `JSON.stringify`, but a `bigint` is written as an integer. */
export function stringifyExactly(
  value: unknown,
  { indent, checkBigint, textOf }: StringifyOptions = {},
): string | undefined {
  try {
    if (!textOf) return JSON.stringify(value, undefined, indent);
  } catch {
    // It has a bigint in it, or else it fails again below. A replacer makes every value several times slower.
  }
  const mark = function (this: Record<string, unknown>, key: string, inner: unknown): unknown {
    const given = this[key];
    if (given instanceof NumberText) return MARK + given.text;
    if (typeof inner === 'bigint') checkBigint?.(inner);
    const text = typeof inner === 'bigint' ? String(inner) : textOf?.(inner, key);
    return text === undefined ? inner : MARK + text;
  };
  return (JSON.stringify(value, mark, indent) as string | undefined)?.replace(MARKED, '$1');
}

/** Valid JSON without the space between its tokens. */
export function compactJson(text: string): string {
  return mapTokens(text, (token) => token);
}

function mapTokens(text: string, map: (token: string) => string): string {
  let mapped = '';
  for (const token of tokensOf(text)) mapped += map(token);
  return mapped;
}

export function* tokensOf(text: string): Generator<string> {
  const scanner = createScanner(text, true);
  for (scanner.scan(); scanner.getTokenLength() > 0; scanner.scan())
    yield text.slice(scanner.getTokenOffset(), scanner.getPosition());
}

/** 1 for a token that opens an object or an array, -1 for one that closes it, and 0 for any other. */
export function depthChange(token: string): number {
  return Number(token === '{' || token === '[') - Number(token === '}' || token === ']');
}
