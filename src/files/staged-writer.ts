import type { Content } from './content.js';
import type { IoThreadPool } from './io/pool.js';
import { returnSharedBuffer, SHARED_BUFFER_BYTES, takeSharedBuffer } from './io/shared-buffer.js';

/** Streams content into a staged file. The last bytes stay here, and travel with the call that seals the file. */
export class StagedWriter {
  flushedBytes = 0;
  failure: Error | undefined;
  readonly #io: IoThreadPool;
  readonly #descriptor: number | undefined;
  readonly #base: Content | undefined;
  #buffer: Buffer | undefined;
  #buffered = 0;

  constructor(io: IoThreadPool, descriptor: number | undefined, base: Content | undefined) {
    this.#io = io;
    this.#descriptor = descriptor;
    this.#base = base;
  }

  /** The caller may reuse `bytes` once this resolves. */
  async write(bytes: Uint8Array): Promise<void> {
    for (let rest = bytes; rest.length > 0;) {
      const part = rest.subarray(0, SHARED_BUFFER_BYTES - this.#buffered);
      (this.#buffer ??= takeSharedBuffer()).set(part, this.#buffered);
      rest = rest.subarray(part.length);
      if ((this.#buffered += part.length) < SHARED_BUFFER_BYTES) continue;
      this.#buffered = 0;
      const request = { descriptor: this.#descriptor!, bytes: this.#buffer };
      await this.#count(this.#io.call('write', request).then(() => SHARED_BUFFER_BYTES));
    }
  }

  /** Writes all of the old content, unless that stays in place. It has to come before any `write`. */
  async copyBase(): Promise<void> {
    if (this.#base?.bytes) await this.write(this.#base.bytes);
    else if (this.#base) await this.#count(this.#base.copyTo(this.#descriptor!));
  }

  unflushed(): Uint8Array[] {
    return this.#buffer ? [this.#buffer.subarray(0, this.#buffered)] : [];
  }

  close(): void {
    if (this.#buffer && !this.failure) returnSharedBuffer(this.#buffer);
    this.#buffer = undefined;
  }

  async #count(written: Promise<number>): Promise<void> {
    try {
      this.flushedBytes += await written;
    } catch (error) {
      throw (this.failure = error as Error);
    }
  }
}
