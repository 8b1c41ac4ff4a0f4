export const SHUTTLE_BYTES = 1 << 20;
const MOST_SPARE = 4;

const spare: Buffer[] = [];

/** Memory that the share's threads see too. A large file passes through one of these, and leaves no garbage behind. */
export function borrowShuttle(): Buffer {
  return spare.pop() ?? Buffer.from(new SharedArrayBuffer(SHUTTLE_BYTES));
}

/** Not after a call that failed: one that has hung may still use it. */
export function returnShuttle(shuttle: Buffer): void {
  if (spare.length < MOST_SPARE) spare.push(shuttle);
}
