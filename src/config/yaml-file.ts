import fs from 'node:fs';
import { isAlias, isCollection, isMap, isNode, isPair, isScalar, isSeq, LineCounter, parseDocument } from 'yaml';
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
const MAX_VALUES = 1_000_000;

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
  if (countValues(document.contents) > MAX_VALUES) {
    const message = `${file} has over a million values once its aliases are filled in`;
    throw new PathlockError('BAD_CONFIG', message, { hint: 'Nest fewer anchors within each other.', path: file });
  }
  try {
    return { value: document.toJS({ maxAliasCount: -1 }), locate };
  } catch (cause) {
    throw new PathlockError('BAD_CONFIG', `${file}: ${messageOf(cause)}`, { hint, path: file });
  }
}

/** The library's own limit counts the uses of an anchor, which 500 rules may share, and does not see through merge keys. */
function countValues(node: unknown, anchors = new Map<string, number>()): number {
  if (isAlias(node)) return anchors.get(node.source) ?? 1;
  const children: unknown[] = isPair(node) ? [node.key, node.value] : isCollection(node) ? node.items : [];
  const count = children.reduce<number>((sum, child) => sum + countValues(child, anchors), 1);
  if (isNode(node) && node.anchor) anchors.set(node.anchor, count);
  return count;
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
