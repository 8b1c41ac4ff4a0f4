import { type LiveStat, toLiveStat } from '../../share/file-stat.js';
import { ignore } from '../../support/async.js';
import type { Fs, FsPair } from './fs.js';

/** Files up to this size are read when they are opened. */
export const SMALL_FILE_BYTES = 256 << 10;
export const CHUNK_BYTES = 1 << 20;
const MAX_BYTES_IN_A_CALL = 64 << 20;

/** On a filesystem that is not known to be local, `blocking` is the pool too. */
export class OpenFile implements AsyncDisposable {
  /** -1 once it is closed, so that a stray call cannot reach the next file with this number. */
  descriptor: number;
  writtenBytes = 0;
  readonly #calls: FsPair;
  #unsynced = 0;

  constructor(calls: FsPair, descriptor: number) {
    this.#calls = calls;
    this.descriptor = descriptor;
  }

  stat(): Promise<LiveStat> {
    return this.#calls.blocking.fstat(this.descriptor).then(toLiveStat);
  }

  readInto(into: Uint8Array, position: number): Promise<number> {
    return this.#fsFor(into).read(this.descriptor, into.subarray(0, MAX_BYTES_IN_A_CALL), position);
  }

  /** Fewer bytes come back only at the end of the file. A short read that ends at `expected` is taken for that end. */
  async read(position: number, length: number, expected = length): Promise<Buffer> {
    const buffer = Buffer.allocUnsafe(length);
    let filled = 0;
    for (let count = 1; count > 0 && filled < length && (filled === 0 || filled !== expected); filled += count)
      count = await this.readInto(buffer.subarray(filled), position + filled);
    return buffer.subarray(0, filled);
  }

  /** A file that is longer than `size` gives one byte more than that. */
  readStart(size: number): Promise<Buffer> {
    return this.read(0, size + 1, size);
  }

  async write(bytes: Uint8Array, position?: number): Promise<void> {
    this.#unsynced += bytes.length;
    this.writtenBytes += bytes.length;
    for (let written = 0; written < bytes.length;) {
      const part = bytes.subarray(written, written + MAX_BYTES_IN_A_CALL);
      written += await this.#fsFor(part).write(
        this.descriptor,
        part,
        position === undefined ? null : position + written,
      );
    }
  }

  /** Appends all of this file to another. */
  async copyTo(to: OpenFile): Promise<void> {
    const buffer = Buffer.allocUnsafeSlow(CHUNK_BYTES);
    for (let position = 0, count; (count = await this.readInto(buffer, position)) > 0; position += count)
      await to.write(buffer.subarray(0, count));
  }

  /** `bytes` is how much others may have left unsynced. */
  async sync(bytes = 0): Promise<void> {
    await this.#calls.pooled.fsync(this.descriptor, this.#unsynced + bytes);
    this.#unsynced = 0;
  }

  /** The file is closed even when this reports an error. */
  async close(): Promise<void> {
    const { descriptor } = this;
    this.descriptor = -1;
    if (descriptor >= 0) await this.#calls.blocking.close(descriptor, this.#unsynced);
  }

  /** For a file whose data no longer matters, or is on disk. */
  closeQuietly(): Promise<void> {
    return this.close().catch(ignore);
  }

  /** For a step before the file is handed to its owner, who will then never get it. */
  closeIfFails<T>(step: Promise<T>): Promise<T> {
    return step.catch((error: unknown) => this.closeQuietly().then(() => Promise.reject(error)));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.closeQuietly();
  }

  #fsFor({ length }: Uint8Array): Fs {
    return length > SMALL_FILE_BYTES ? this.#calls.pooled : this.#calls.blocking;
  }
}
