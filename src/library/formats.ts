import { invalidArgument, messageOf, PathlockError } from '../support/errors.js';
import { decodeUtf8 } from '../support/text.js';

const BOM = '\ufeff';

export function toText(bytes: Uint8Array, path: string): string {
  try {
    return decodeUtf8(bytes);
  } catch (cause) {
    throw new PathlockError('INVALID_CONTENT', `${path} is not UTF-8 text`, {
      hint: 'Save it as UTF-8, or use updateBytes and readBytes.',
      path,
      cause,
    });
  }
}

/** An empty file has no value, like an absent one. */
export function parseJson(text: string | undefined, path: string): unknown {
  if (!text?.trim()) return undefined;
  try {
    return JSON.parse(
      text.startsWith(BOM) ? text.slice(1) : text,
      /\d{16}|[eE]\+?\d{3}/.test(text) ? refuseRounded : undefined,
    );
  } catch (cause) {
    throw new PathlockError('INVALID_CONTENT', `${path} cannot be read as JSON: ${messageOf(cause)}`, {
      hint: 'Mend the file, or change it as text with update.',
      path,
      cause,
    });
  }
}

function refuseRounded(key: string, value: unknown): unknown {
  const rounded =
    typeof value === 'number' &&
    (!Number.isFinite(value) || (Math.abs(value) > Number.MAX_SAFE_INTEGER && Math.abs(value) < 1e21));
  if (rounded) throw new RangeError(`the number at "${key}" is too large for JavaScript to keep exactly`);
  return value;
}

/** Writes a value in the style of the text that it replaces. A new file gets two spaces and a final newline. */
export function formatJson(value: unknown, like: string | undefined): string {
  const model = like?.trim() ? like : '{\n  "": 0\n}\n';
  const json = JSON.stringify(value, undefined, /\n([ \t]+)\S/.exec(model)?.[1]) as string | undefined;
  if (json === undefined) throw invalidArgument(`a ${typeof value} has no JSON form`, 'Return a JSON value.');
  const text = (model.startsWith(BOM) ? BOM : '') + json + (model.endsWith('\n') ? '\n' : '');
  return model.includes('\r\n') ? text.replaceAll('\n', '\r\n') : text;
}
