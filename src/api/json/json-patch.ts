import { isObject, isSameJson } from '../../library/json-rewriter.js';
import { invalidArgument, PathlockError } from '../../support/errors.js';
import { depthChange, tokensOf } from '../../support/json.js';
import { LIMITS } from '../limits.js';

// JSON Patch (RFC 6902), with its pointers (RFC 6901). A patch that no document could make valid is an invalid argument,
// and one that does not fit this document is a conflict.

/** The keys that lead to a value. The first is always '', under which a holder has the whole document. */
type Pointer = string[];

export type Operation = { label: string; path: Pointer } & (
  { op: 'add' | 'replace' | 'test'; value: unknown } | { op: 'move' | 'copy'; from: Pointer } | { op: 'remove' }
);

const INDEX = /^(0|[1-9]\d*)$/;

/** `patch` is the value of `text`. */
export function operationsIn(patch: unknown, text: string): Operation[] {
  if (!Array.isArray(patch)) throw malformed('it is not a list');
  refuseRepeatedMembers(text);
  return patch.map((fields: unknown, index): Operation => {
    if (!isObject(fields)) throw malformed(`operation ${index} is not an object`);
    const pointer = (member: string): Pointer => {
      const given = fields[member];
      if (typeof given !== 'string' || /^[^/]|~(?![01])/.test(given))
        throw malformed(`operation ${index} needs a ${member} that is a JSON Pointer, such as "/items/0"`);
      return given.split('/').map((key) => key.replaceAll('~1', '/').replaceAll('~0', '~'));
    };
    const [{ op, value }, path] = [fields, pointer('path')];
    const label = `operation ${index} (${typeof op === 'string' ? op : 'no op'} ${fields.path as string})`;
    if (op === 'add' || op === 'replace' || op === 'test') {
      if (value === undefined) throw malformed(`${label} has no value`);
      return { op, label, path, value };
    }
    if (op === 'remove') {
      if (path.length === 1) throw malformed(`${label} would leave no document. To remove the file, send DELETE`);
      return { op, label, path };
    }
    if (op !== 'move' && op !== 'copy') throw malformed(`${label} is not add, remove, replace, move, copy or test`);
    const from = pointer('from');
    if (op === 'move' && from.length < path.length && startsWith(path, from))
      throw malformed(`${label} moves a value into itself`);
    return { op, label, path, from };
  });
}

/** Changes `document`, and gives the result. */
export function applyOperations(document: unknown, operations: Operation[]): unknown {
  const patching = new Patching(document);
  for (const operation of operations) patching.apply(operation);
  return patching.holder[''];
}

class Patching {
  readonly holder: Record<string, unknown>;
  #label = '';
  #copiedValues = 0;

  constructor(document: unknown) {
    this.holder = { '': document };
  }

  apply(operation: Operation): void {
    const { path } = operation;
    this.#label = operation.label;
    switch (operation.op) {
      case 'add':
        return this.#add(path, operation.value);
      case 'remove':
        return void this.#remove(path);
      case 'replace':
        this.#get(path);
        return setMember(this.#get(path.slice(0, -1)) as object, path.at(-1)!, operation.value);
      case 'copy':
        return this.#add(path, this.#copy(this.#get(operation.from)));
      case 'move':
        if (path.length === operation.from.length && startsWith(path, operation.from)) return void this.#get(path);
        return this.#add(path, this.#remove(operation.from));
      case 'test':
        if (!isSameJson(this.#get(path), operation.value)) throw this.#conflict('the value there is another');
    }
  }

  #get(pointer: Pointer): unknown {
    return pointer.reduce((parent: unknown, key) => {
      const hasKeys = Array.isArray(parent) ? INDEX.test(key) : isObject(parent);
      if (hasKeys && Object.hasOwn(parent as object, key)) return (parent as Record<string, unknown>)[key];
      throw this.#conflict(`there is no member ${JSON.stringify(key)}`);
    }, this.holder);
  }

  #add(pointer: Pointer, value: unknown): void {
    const [parent, key] = [this.#get(pointer.slice(0, -1)), pointer.at(-1)!];
    if (isObject(parent)) return setMember(parent, key, value);
    if (!Array.isArray(parent)) throw this.#conflict('only an object or an array can be added to');
    if (key !== '-' && !(INDEX.test(key) && Number(key) <= parent.length))
      throw this.#conflict(`the index has to be - or a number from 0 to ${parent.length}`);
    parent.splice(key === '-' ? parent.length : Number(key), 0, value);
  }

  #remove(pointer: Pointer): unknown {
    const [value, parent, key] = [this.#get(pointer), this.#get(pointer.slice(0, -1)), pointer.at(-1)!];
    if (Array.isArray(parent)) parent.splice(Number(key), 1);
    else delete (parent as Record<string, unknown>)[key];
    return value;
  }

  /** Each copy can double the document, so a short patch could otherwise fill any memory. */
  #copy(value: unknown): unknown {
    this.#copiedValues += typeof value === 'string' ? 1 + value.length / 64 : 1;
    if (this.#copiedValues > LIMITS.copiedValues) {
      const message = `the patch copies more than ${LIMITS.copiedValues.toLocaleString('en')} values, or 64 MB of text`;
      throw new PathlockError('OVER_LIMIT', message, { hint: 'Send the new document with PUT.' });
    }
    if (Array.isArray(value)) return value.map((item) => this.#copy(item));
    if (!isObject(value)) return value;
    return Object.fromEntries(
      Object.entries(value).map(([key, inner]) => [this.#copy(key) as string, this.#copy(inner)]),
    );
  }

  #conflict(why: string): PathlockError {
    const hint = 'Nothing was changed. Read the document, and make a patch that fits it.';
    return new PathlockError('CONFLICT', `${this.#label} does not apply: ${why}`, { hint });
  }
}

/** An assignment would not take `__proto__` for a key like any other. */
function setMember(parent: object, key: string, value: unknown): void {
  Object.defineProperty(parent, key, { value, enumerable: true, writable: true, configurable: true });
}

function startsWith(pointer: Pointer, start: Pointer): boolean {
  return start.every((key, depth) => key === pointer[depth]);
}

/** A parser keeps the last of two members with one name, and the sender may have meant the first. */
function refuseRepeatedMembers(text: string): void {
  const names = new Set<string>();
  let [depth, previous] = [0, ''];
  for (const token of tokensOf(text)) {
    depth += depthChange(token);
    if (depth < 2) names.clear();
    if (depth === 2 && token === ':') {
      const name = JSON.parse(previous) as string;
      if (names.has(name)) throw malformed(`an operation has the member ${previous} twice`);
      if (['op', 'path', 'from', 'value'].includes(name)) names.add(name);
    }
    previous = token;
  }
}

function malformed(why: string): PathlockError {
  return invalidArgument(`the patch is not valid: ${why}`, 'Send a list of operations, as in RFC 6902.');
}
