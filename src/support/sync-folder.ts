import fs from 'node:fs';
import { ignoring } from './errno.js';

/** Makes the names in a folder durable. */
export function syncFolder(folder: string): void {
  const descriptor = fs.openSync(folder, 'r');
  try {
    // EINVAL: this filesystem has no such call, because its server commits each change of a name itself.
    ignoring(['EINVAL'], () => fs.fsyncSync(descriptor));
  } finally {
    fs.closeSync(descriptor);
  }
}
