import fs from 'node:fs/promises';
import { readInto } from '../../files/etag.js';
import { absent } from '../../files/move-remove.js';
import { Spool } from '../../files/spool.js';
import { unlessAborted } from '../../support/async.js';
import { fileError } from '../../support/errno.js';
import { writeAll } from '../output.js';
import { type WaitFlags, withShare } from '../with-share.js';

export async function read(path: string, { etagTo, ...flags }: WaitFlags & { etagTo?: string }): Promise<void> {
  const saveEtag = async (text: string): Promise<void> => {
    if (etagTo === undefined) return;
    await fs
      .writeFile(etagTo, text)
      .catch((error: unknown) => Promise.reject(fileError('WRITE_FAILED', 'write', etagTo, error)));
  };
  // The old ETag goes first and the new one comes last, so that neither vouches for output that is missing or cut short.
  await saveEtag('');
  await withShare(path, flags, async (share, file, { signal }) => {
    const content = new Spool();
    const version = await unlessAborted(readInto(share, file, content), signal);
    if (!version) throw absent(share, file);
    await unlessAborted(writeAll(content.chunks()), signal);
    await saveEtag(`${version.etag}\n`);
  });
}
