import { Problem } from './problems.js';

/** docs/api.md states these. */
export const LIMITS = {
  connections: 1024,
  /** The paths, names and jobs that one client holds or awaits. */
  heldByClient: 256,
  /** The paths and names over all clients, each counted once. It leaves room in the lock manager for plain writes. */
  heldByAll: 500,
  /** A body that streams. */
  bodyBytes: 16 * 2 ** 30,
  /** A file or a body that is held in memory. */
  wholeBytes: 64 << 20,
  /** A body that only names paths. */
  requestBytes: 1 << 20,
  jsonDepth: 200,
  copiedValues: 1_000_000,
};

/** A larger body or answer waits in a temporary file, so that many slow clients do not fill the memory. */
export const IN_MEMORY_BYTES = 128 << 10;

export function overLimit(status: 413 | 429 | 503, message: string, hint: string): Problem {
  return new Problem(status, 'OVER_LIMIT', message, hint);
}
