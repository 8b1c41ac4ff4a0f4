import { refuseOverSize } from '../../files/edit.js';
import { toText } from '../../library/formats.js';
import { JsonDocument } from '../../library/json-document.js';
import { isObject } from '../../library/json-rewriter.js';
import { invalidArgument, messageOf, PathlockError } from '../../support/errors.js';
import { compactJson, depthChange, parseKeepingNumbers, parseWithoutRounding, tokensOf } from '../../support/json.js';
import { decodeUtf8, plural } from '../../support/text.js';
import { LIMITS } from '../limits.js';
import { applyOperations, operationsIn } from './json-patch.js';
import { mergePatch } from './merge-patch.js';

// The work on JSON whose cost the client decides. run-task.ts chooses the thread that each of these runs on.

/** How a request's body changes a document: as a merge patch, as a list of operations, or by taking its place. */
export type ChangeKind = 'merge' | 'operations' | 'value';

export interface JsonChange {
  kind: ChangeKind;
  body: Uint8Array;
}

export const tasks = {
  /** Refuses a malformed patch before any lock is taken. Gives whether its result can be far larger than its input. */
  checkPatch({ kind, body }: JsonChange): boolean {
    return withBody(body, (text) => {
      const value: unknown = JSON.parse(text);
      return kind === 'operations' && operationsIn(value, text).some(({ op }) => op === 'copy');
    });
  },

  /** Gives a file's new content, which keeps the text of whatever has not changed. */
  change({ kind, body, content, path }: JsonChange & { content: Uint8Array | undefined; path: string }): Uint8Array {
    const [text, given] = withBody(body, (json) => [json, parseKeepingNumbers(json)] as const);
    try {
      // A client that sends the whole value has rounded its numbers, and those that it has left alone keep their text.
      const parse = kind === 'value' ? undefined : parseWithoutRounding;
      const document = new JsonDocument(content && toText(content, path), path, parse);
      const changed = Buffer.from(document.textFor(CHANGES[kind](document.value, given, text))!);
      refuseOverSize(`the new content of ${path}`, changed.length, LIMITS.wholeBytes);
      return changed;
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      const hint = 'Nothing was changed. Send the new document with PUT.';
      throw new PathlockError('OVER_LIMIT', `${path} would be too large, or nested too deeply`, { hint, path });
    }
  },

  message: ({ body }: { body: Uint8Array }): string => withBody(body, (text) => (JSON.parse(text), compactJson(text))),

  showTexts: (texts: (string | undefined)[]): Uint8Array => Buffer.from(`${JSON.stringify({ texts })}\n`),

  /** The result of an edit of `count` files. */
  texts({ body, count }: { body: Uint8Array; count: number }): (string | null)[] {
    const value = withBody(body, (text): unknown => JSON.parse(text));
    const texts = isObject(value) && Object.keys(value).length === 1 ? value.texts : undefined;
    if (Array.isArray(texts) && texts.length === count && texts.every((text) => typeof (text ?? '') === 'string'))
      return texts as (string | null)[];
    throw invalidArgument(
      `the body does not have ${plural(count, 'text')}`,
      'Send {"texts": [...]}, with a string or null for each file.',
    );
  },
};

/** The document is `undefined` if its file is absent or empty. */
const CHANGES: Record<ChangeKind, (document: unknown, given: unknown, text: string) => unknown> = {
  merge: mergePatch,
  operations: (document, patch, text) =>
    applyOperations(document === undefined ? {} : document, operationsIn(patch, text)),
  value: (_, value) => value,
};

export function withBody<T>(body: Uint8Array, parse: (text: string) => T): T {
  try {
    const text = decodeUtf8(body).replace(/^\ufeff/, '');
    refuseDeepNesting(text);
    return parse(text);
  } catch (cause) {
    if (cause instanceof PathlockError) throw cause;
    throw invalidArgument(`the body cannot be read as JSON: ${messageOf(cause)}`, 'Send one JSON value, in UTF-8.');
  }
}

function refuseDeepNesting(text: string): void {
  let depth = 0;
  for (const token of tokensOf(text)) {
    depth += depthChange(token);
    if (depth > LIMITS.jsonDepth) throw new Error(`it has more than ${plural(LIMITS.jsonDepth, 'level')}`);
  }
}
