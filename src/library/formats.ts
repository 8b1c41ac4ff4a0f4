import { invalidArgument, PathlockError } from '../support/errors.js';
import { decodeUtf8 } from '../support/text.js';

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

export function changedButNotReturned(): PathlockError {
  return invalidArgument(
    'the function changed its argument and returned nothing, which means to leave the file as it is',
    'Return the changed value.',
  );
}

export function notADocument(returned: unknown): PathlockError {
  return invalidArgument(
    `the function returned ${returned === null ? 'null' : `a ${typeof returned}`} in place of the whole document`,
    'Return the document: push(), delete and assignments give something else. To replace it on purpose, use write.',
  );
}
