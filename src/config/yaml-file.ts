import fs from 'node:fs';
import { isMap, isNode, isScalar, isSeq, LineCounter, parseDocument } from 'yaml';
import { fileError } from '../support/errno.js';
import { messageOf, PathlockError } from '../support/errors.js';
import { decodeUtf8 } from '../support/text.js';

export type KeyPath = readonly PropertyKey[];

export interface YamlFile {
  value: unknown;
  /** `file:line` of a key, or of the nearest thing around it that is there. */
  locate(keys: KeyPath): string;
}

const MAX_BYTES = 1 << 20;
/** An anchor's uses are multiplied by those of the anchors inside it, and 500 rules may use each. */
const MAX_ALIAS_USES = 1_000_000;

export function readYamlFile(file: string): YamlFile {
  const lineCounter = new LineCounter();
  // Every value is read as the text that was typed: `010` and `1.10` are arguments, not numbers.
  // A pretty error would quote its line, and the line may hold a password.
  const document = parseDocument(readText(file), {
    lineCounter,
    prettyErrors: false,
    merge: true,
    schema: 'failsafe',
    logLevel: 'error',
  });
  const at = (offset: number): string => `${file}:${lineCounter.linePos(offset).line}`;
  const hint =
    'Indent with plain spaces (no tabs or no-break spaces), and put quotes around values that start with * or { or contain ": ".';
  const [error] = document.errors;
  if (error) throw new PathlockError('BAD_CONFIG', `${at(error.pos[0])}: ${error.message}`, { hint, path: file });

  const locate = (keys: KeyPath): string => {
    let node: unknown = document.contents;
    let offset = 0;
    for (const key of keys) {
      const pair = isMap(node) ? node.items.find((item) => isScalar(item.key) && item.key.value === key) : undefined;
      node = isSeq(node) ? node.items[Number(key)] : pair?.value;
      const start = pair?.key ?? node;
      if (isNode(start)) offset = start.range?.[0] ?? offset;
    }
    return at(offset);
  };
  try {
    return { value: document.toJS({ maxAliasCount: MAX_ALIAS_USES }), locate };
  } catch (cause) {
    throw new PathlockError('BAD_CONFIG', `${file}: ${messageOf(cause)}`, { hint, path: file });
  }
}

/** A small text file that a person has saved. */
export function readText(file: string): string {
  try {
    if (fs.statSync(file).size > MAX_BYTES) {
      throw new PathlockError('BAD_CONFIG', `${file} is larger than 1 MiB`, {
        hint: 'Is it the right file?',
        path: file,
      });
    }
    return decodeUtf8(fs.readFileSync(file)).replace(/^\ufeff/, '');
  } catch (error) {
    if (!(error instanceof TypeError)) throw fileError('BAD_CONFIG', 'read', file, error);
    throw new PathlockError('BAD_CONFIG', `${file} is not UTF-8 text`, { hint: 'Save it as UTF-8.', path: file });
  }
}
