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

/** Content that is kept on this host so that it can be read again: in memory, or in a nameless temporary file if it is large. */
export class Spool {
  size = 0;
  readonly #inMemoryBytes: number;
  #file: fs.FileHandle | undefined;
  /** What comes after the file's content. */
  #pieces: Uint8Array[] = [];
  #pieceBytes = 0;

  constructor(inMemoryBytes = IN_MEMORY_BYTES) {
    this.#inMemoryBytes = inMemoryBytes;
  }

  /** All of the content, if it is small. */
  get bytes(): Buffer | undefined {
    return this.#file ? undefined : joined(this.#pieces);
  }

  /** The caller may reuse `chunk` once this resolves. */
  async write(chunk: Uint8Array): Promise<void> {
    this.#pieces.push(Buffer.from(chunk));
    this.size += chunk.length;
    this.#pieceBytes += chunk.length;
    if (this.#pieceBytes < Math.min(this.#inMemoryBytes, this.#file ? CHUNK_BYTES : Infinity)) return;
    try {
      if (!this.#file) {
        const name = path.join(os.tmpdir(), `pathlock-${randomUUID()}`);
        this.#file = await fs.open(name, 'wx+', 0o600);
        await fs.unlink(name);
      }
      await this.#file.appendFile(joined(this.#pieces.splice(0)));
      this.#pieceBytes = 0;
    } catch (error) {
      throw fileError('WRITE_FAILED', 'buffer the input in', `${os.tmpdir()} (TMPDIR)`, error);
    }
  }

  /** Each chunk is overwritten by the next. */
  async *chunks(): AsyncGenerator<Uint8Array, void, void> {
    const buffer = this.#file && Buffer.allocUnsafeSlow(Math.min(CHUNK_BYTES, this.#inMemoryBytes));
    for (let position = 0; buffer && position < this.size - this.#pieceBytes;) {
      const { bytesRead } = await this.#file!.read(buffer, 0, buffer.length, position);
      position += bytesRead;
      yield buffer.subarray(0, bytesRead);
    }
    yield* this.#pieces;
  }

  /** The change that appends the content to a file, or replaces a file with it. */
  asChange(kind: 'append' | 'replace'): Change {
    const { bytes } = this;
    if (bytes) return { kind, bytes };
    return {
      kind: 'rewrite',
      appends: kind === 'append',
      ignoresBase: kind === 'replace',
      apply: async ({ copyBase, write, signal }) => {
        if (kind === 'append') await copyBase();
        for await (const chunk of this.chunks()) {
          signal.throwIfAborted();
          await write(chunk);
        }
        return true;
      },
    };
  }

  /** Frees the file. The spool is empty afterwards, and can be filled again. */
  async clear(): Promise<void> {
    const file = this.#file;
    [this.#file, this.#pieces, this.#pieceBytes, this.size] = [undefined, [], 0, 0];
    await file?.close();
  }
}

/** Appends or writes a stream. It is read to its end first, so that a slow source does not hold the lock and a commit can be redone. */
export async function editFromStream(
  editor: Editor,
  file: string,
  kind: 'append' | 'replace',
  source: AsyncIterable<string | Uint8Array>,
  options: EditOptions,
): Promise<void> {
  const spool = new Spool();
  try {
    for await (const chunk of untilAborted(source, options.signal)) await spool.write(toBytes(chunk));
    await editor.edit(file, spool.asChange(kind), options);
  } finally {
    await spool.clear();
  }
}
