import fs from 'node:fs';

/** For a descriptor whose data no longer matters. It is closed even when the call reports an error. */
export function closeQuietly(descriptor: number): void {
  try {
    fs.closeSync(descriptor);
  } catch {
    // Nothing to lose.
  }
}
