import { messageOf, PathlockError } from '../support/errors.js';
import { isUnsafe, parseExactly } from '../support/json.js';
import { changedButNotReturned } from './formats.js';
import { isSameJson, JsonRewriter } from './json-rewriter.js';

/** A JSON file on its way through `updateJson`. */
export class JsonDocument {
  /** For the caller's function, which may change it in place. An empty file has no value, like an absent one. */
  readonly value: unknown;
  readonly #text: string;
  readonly #bom: string;
  readonly #parse: (text: string) => unknown;

  constructor(text = '', path: string, parse = (json: string): unknown => parseExactly(json, isUnsafe)) {
    this.#parse = parse;
    this.#bom = text.startsWith('\ufeff') ? '\ufeff' : '';
    this.#text = text.slice(this.#bom.length);
    try {
      this.value = this.#text.trim() ? parse(this.#text) : undefined;
    } catch (cause) {
      const hint = 'Mend the file, or change it as text with update.';
      const message = `${path} cannot be read as JSON: ${messageOf(cause)}`;
      throw new PathlockError('INVALID_CONTENT', message, { hint, path, cause });
    }
  }

  /** The file's text once the function has returned `after`, or nothing if it is to be left alone. */
  textFor(after: unknown): string | undefined {
    if (this.value === undefined)
      return after === undefined ? undefined : this.#bom + new JsonRewriter('').formatFile(after);
    const before = this.#parse(this.#text);
    if (after === undefined) {
      if (!isSameJson(before, this.value)) throw changedButNotReturned();
      return undefined;
    }
    return this.#bom + new JsonRewriter(this.#text).rewrite(before, after);
  }
}
