import fs from 'node:fs';

/** For a descriptor whose data no longer matters. It is closed even when the call reports an error. */
export function closeQuietly(descriptor: number): void {
  try {
    fs.closeSync(descriptor);
  } catch {
    // Nothing to lose.
  }
}

/** Lends `use` a descriptor, and closes it quietly afterwards. Without a descriptor, it gives nothing. */
export function withDescriptor<T>(descriptor: number | undefined, use: (descriptor: number) => T): T | undefined {
  if (descriptor === undefined) return undefined;
  try {
    return use(descriptor);
  } finally {
    closeQuietly(descriptor);
  }
}
