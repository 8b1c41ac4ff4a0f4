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
