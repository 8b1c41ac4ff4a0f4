import { isContainer } from '../../library/json-rewriter.js';
import { NumberText } from '../../support/json.js';

// A parsed JSON value here may have a `bigint` or a `NumberText` in the place of a number, so that it keeps its digits.

export function isObject(value: unknown): value is Record<string, unknown> {
  return isContainer(value) && !Array.isArray(value) && !(value instanceof NumberText);
}

/** As RFC 6902 has it: numbers count by their values, and the order of keys does not count. */
export function isEqual(one: unknown, other: unknown): boolean {
  if (Array.isArray(one))
    return Array.isArray(other) && one.length === other.length && one.every((item, at) => isEqual(item, other[at]));
  if (!isObject(one)) return comparable(one) === comparable(other);
  const keys = Object.keys(one);
  if (!isObject(other) || keys.length !== Object.keys(other).length) return false;
  return keys.every((key) => Object.hasOwn(other, key) && isEqual(one[key], other[key]));
}

function comparable(scalar: unknown): unknown {
  const value = scalar instanceof NumberText ? Number(scalar.text) : scalar;
  return Number.isInteger(value) ? BigInt(value as number) : value;
}
