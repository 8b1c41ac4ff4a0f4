import { randomUUID } from 'node:crypto';
import fs from 'node:fs/promises';
import os from 'node:os';
import path from 'node:path';
import { untilAborted } from '../support/async.js';
import { joined, toBytes } from '../support/bytes.js';
import { fileError } from '../support/errno.js';
import type { Change, EditOptions } from './edit.js';
import type { Editor } from './editor.js';

const IN_MEMORY_BYTES = 8 << 20;
const CHUNK_BYTES = 1 << 20;

/**
 * Appends or writes a stream. It is read to its end first, into a temporary file if it is large, so that a slow source
 * does not hold the lock and a commit can be redone.
 */
export async function editFromStream(
  editor: Editor,
  file: string,
  kind: 'append' | 'replace',
  source: AsyncIterable<string | Uint8Array>,
  options: EditOptions,
): Promise<void> {
  let pieces: Uint8Array[] = [];
  let held = 0;
  let spool: fs.FileHandle | undefined;
  try {
    for await (const chunk of untilAborted(source, options.signal)) {
      const bytes = Buffer.from(toBytes(chunk));
      pieces.push(bytes);
      if ((held += bytes.length) < (spool ? CHUNK_BYTES : IN_MEMORY_BYTES)) continue;
      spool = await spill(spool, joined(pieces));
      [pieces, held] = [[], 0];
    }
    const rest = joined(pieces);
    await editor.edit(file, spool ? fromSpool(kind, spool, rest) : { kind, bytes: rest }, options);
  } finally {
    await spool?.close();
  }
}

async function spill(spool: fs.FileHandle | undefined, bytes: Uint8Array): Promise<fs.FileHandle> {
  const name = path.join(os.tmpdir(), `pathlock-${randomUUID()}`);
  let file = spool;
  try {
    if (!file) {
      file = await fs.open(name, 'wx+', 0o600);
      await fs.unlink(name);
    }
    await file.appendFile(bytes);
    return file;
  } catch (error) {
    if (!spool) await file?.close();
    throw fileError('WRITE_FAILED', 'buffer the input in', `${os.tmpdir()} (TMPDIR)`, error);
  }
}

function fromSpool(kind: 'append' | 'replace', spool: fs.FileHandle, rest: Uint8Array): Change {
  return {
    kind: 'rewrite',
    appends: kind === 'append',
    async apply({ copyBase, write, signal }) {
      if (kind === 'append') await copyBase();
      const buffer = Buffer.allocUnsafeSlow(CHUNK_BYTES);
      for (
        let position = 0, count;
        (count = (await spool.read(buffer, 0, CHUNK_BYTES, position)).bytesRead) > 0;
        position += count
      ) {
        signal.throwIfAborted();
        await write(buffer.subarray(0, count));
      }
      await write(rest);
      return true;
    },
  };
}
