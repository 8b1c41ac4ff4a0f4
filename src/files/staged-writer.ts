import { joined } from '../support/bytes.js';
import type { Content } from './content.js';
import { CHUNK_BYTES, type OpenFile } from './fs/open-file.js';

/** Streams content into a staged file. The last bytes stay here, and are written when the file is sealed. */
export class StagedWriter {
  failure: Error | undefined;
  readonly #file: OpenFile | undefined;
  readonly #base: Content | undefined;
  #buffer: Buffer | undefined;
  #buffered = 0;

  constructor(file: OpenFile | undefined, base: Content | undefined) {
    this.#file = file;
    this.#base = base;
  }

  /** The caller may reuse `bytes` once this resolves. */
  readonly write = async (bytes: Uint8Array): Promise<void> => {
    for (let rest = bytes; rest.length > 0;) {
      const part = rest.subarray(0, CHUNK_BYTES - this.#buffered);
      (this.#buffer ??= Buffer.allocUnsafeSlow(CHUNK_BYTES)).set(part, this.#buffered);
      rest = rest.subarray(part.length);
      if ((this.#buffered += part.length) < CHUNK_BYTES) continue;
      this.#buffered = 0;
      await this.#file!.write(this.#buffer).catch((error: unknown) => Promise.reject((this.failure = error as Error)));
    }
  };

  /** Writes all of the old content, unless that stays in place. It has to come before any `write`. */
  readonly copyBase = async (): Promise<void> => {
    for await (const chunk of this.#base?.chunks() ?? []) await this.write(chunk);
  };

  withUnflushed(last: Uint8Array): Uint8Array {
    return this.#buffer ? joined([this.#buffer.subarray(0, this.#buffered), last]) : last;
  }
}
