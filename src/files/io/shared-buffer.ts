export const SHARED_BUFFER_BYTES = 1 << 20;
const MAX_SPARE = 4;

const spare: Buffer[] = [];

/** Memory that the share's threads see too. A large file passes through one of these, and leaves no garbage behind. */
export function takeSharedBuffer(): Buffer {
  return spare.pop() ?? Buffer.from(new SharedArrayBuffer(SHARED_BUFFER_BYTES));
}

/** Not after a call that failed: one that has hung may still use it. */
export function returnSharedBuffer(buffer: Buffer): void {
  if (spare.length < MAX_SPARE) spare.push(buffer);
}

const FLAGS_AT_ONCE = 1024;
let flags: Int32Array = new Int32Array();

/** A new number, 0 at first, that the share's threads see too. Shared memory is costly to allocate, so many come at once. */
export function newSharedFlag(): Int32Array {
  if (flags.length === 0) flags = new Int32Array(new SharedArrayBuffer(4 * FLAGS_AT_ONCE));
  const flag = flags.subarray(0, 1);
  flags = flags.subarray(1);
  return flag;
}

export function raiseFlag(flag: Int32Array, value = 1): void {
  Atomics.store(flag, 0, value);
  Atomics.notify(flag, 0);
}
