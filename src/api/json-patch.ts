import { randomUUID } from 'node:crypto';
import jsonPatch, { type Operation } from 'fast-json-patch';
import { toText } from '../library/formats.js';
import { JsonDocument } from '../library/json-document.js';
import { isContainer } from '../library/json-rewriter.js';
import { invalidArgument, messageOf } from '../support/errors.js';
import { NumberText } from '../support/json.js';
import { Problem } from './problems.js';

/** Gives the patched value. The document is `undefined` if its file is absent or empty. */
export type Patcher = (document: unknown, patch: unknown) => unknown;

export const PATCHERS = new Map<string, Patcher>([
  ['application/merge-patch+json', mergePatch],
  ['application/json-patch+json', applyOperations],
]);

/** The library's copies go through JSON, which would change some numbers. Those pass through it as marked strings. */
const MARK = randomUUID();

/** Gives a JSON file's new content, which keeps the text of whatever has not changed. */
export function changeJson(content: Buffer | undefined, path: string, change: (value: unknown) => unknown): Buffer {
  const document = new JsonDocument(content && toText(content, path), path);
  return Buffer.from(document.textFor(change(document.value))!);
}

/** RFC 7396. Entries, unlike assignments, take `__proto__` for a key like any other. */
function mergePatch(document: unknown, patch: unknown): unknown {
  if (!isObject(patch)) return patch;
  const merged = new Map(isObject(document) ? Object.entries(document) : []);
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) merged.delete(key);
    else merged.set(key, mergePatch(merged.get(key), value));
  }
  return Object.fromEntries(merged);
}

/** RFC 6902. */
function applyOperations(document: unknown, patch: unknown): unknown {
  const numbers = new Map<string, unknown>();
  const mark = (scalar: unknown): unknown => {
    if (
      typeof scalar !== 'bigint' &&
      !(scalar instanceof NumberText) &&
      !(typeof scalar === 'number' && !Number.isFinite(scalar))
    )
      return scalar;
    const marked = MARK + (scalar instanceof NumberText ? scalar.text : String(scalar));
    return (numbers.set(marked, scalar), marked);
  };
  const unmark = (scalar: unknown): unknown => numbers.get(scalar as string) ?? scalar;
  // A test compares numbers by their values.
  const toCompare = (scalar: unknown): unknown =>
    unmark(scalar) instanceof NumberText ? Number(String(scalar).slice(MARK.length)) : scalar;
  const operations = mapScalars(patch, mark) as Operation[];
  const malformed = jsonPatch.validate(operations);
  if (malformed)
    throw invalidArgument(
      `the patch is not valid: ${firstLine(malformed)}`,
      'Send a list of operations, as in RFC 6902.',
    );
  let patched = mapScalars(document ?? {}, mark);
  for (const [index, operation] of operations.entries()) {
    try {
      if (operation.op === 'test') operation.value = mapScalars(operation.value, toCompare);
      patched = jsonPatch.applyOperation(patched, operation, true).newDocument;
    } catch (error) {
      const message = `operation ${index} (${operation.op} ${operation.path}) does not apply: ${firstLine(error)}`;
      throw new Problem(
        409,
        'CONFLICT',
        message,
        'Nothing was changed. Read the document, and make a patch that fits it.',
      );
    }
  }
  return mapScalars(patched, unmark);
}

function mapScalars(value: unknown, map: (scalar: unknown) => unknown): unknown {
  if (Array.isArray(value)) return value.map((item) => mapScalars(item, map));
  if (!isObject(value)) return map(value);
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, mapScalars(inner, map)]));
}

const isObject = (value: unknown): value is Record<string, unknown> =>
  isContainer(value) && !Array.isArray(value) && !(value instanceof NumberText);
/** The rest of the library's message is the whole document. */
const firstLine = (error: unknown): string => messageOf(error).split('\n')[0]!;
