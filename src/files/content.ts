import type { LiveStat } from '../share/file-stat.js';
import { ignore } from '../support/async.js';
import { asBuffer, joined } from '../support/bytes.js';
import { PathlockError } from '../support/errors.js';
import type { Opened } from './fs/content-io.js';
import type { IoThreadPool } from './io/pool.js';
import { takeSharedBuffer, returnSharedBuffer } from './io/shared-buffer.js';

const COPY_STEP_BYTES = 32 << 20;
/** Node's strings end just short of 512 MiB. */
const MAX_BYTES_IN_MEMORY = 500 << 20;

/** A file that has been opened on a share's thread. It stays readable when its name is replaced. */
export class Content {
  readonly stat: LiveStat;
  /** All of a small file. */
  readonly bytes: Buffer | undefined;
  readFailure: Error | undefined;
  readonly #io: IoThreadPool;
  readonly #path: string;
  readonly #reads = new Set<Promise<unknown>>();
  readonly #ending: Buffer | undefined;
  #descriptor: number | undefined;

  constructor(io: IoThreadPool, path: string, { stat, bytes, descriptor, ending }: Opened) {
    this.#ending = ending && asBuffer(ending);
    this.stat = stat;
    this.bytes = bytes && asBuffer(bytes);
    this.#io = io;
    this.#path = path;
    this.#descriptor = descriptor;
  }

  async whole(): Promise<Buffer> {
    if (this.bytes) return this.bytes;
    const { size } = this.stat;
    if (size > MAX_BYTES_IN_MEMORY) {
      throw new PathlockError('INVALID_CONTENT', `${this.#path} is too large to hold in memory (over 500 MiB)`, {
        hint: 'Use updateStream, or the command line, which streams.',
        path: this.#path,
      });
    }
    const bytes = asBuffer(
      await this.#reading(this.#io.call('read', { descriptor: this.#open(), size }, { bytes: size })),
    );
    if (bytes.length <= size) return bytes;
    const pieces = [bytes];
    for await (const chunk of this.copies(bytes.length)) pieces.push(chunk);
    return joined(pieces);
  }

  /** Each chunk is overwritten by the next. */
  async *chunks(position = 0, end = Infinity): AsyncGenerator<Buffer, void, void> {
    if (this.bytes) return yield this.bytes.subarray(position, end);
    const into = takeSharedBuffer();
    for (let count = 1; count > 0 && position < end; position += count) {
      const request = { descriptor: this.#open(), position, into: into.subarray(0, end - position) };
      count = await this.#reading(this.#io.call('readInto', request));
      if (count > 0) yield into.subarray(0, count);
    }
    returnSharedBuffer(into);
  }

  async slice(start: number, end: number): Promise<Buffer> {
    if (this.bytes) return this.bytes.subarray(start, end);
    const pieces: Buffer[] = [];
    for await (const chunk of this.chunks(start, end)) pieces.push(Buffer.from(chunk));
    return Buffer.concat(pieces);
  }

  /** The last `length` bytes, or all of a shorter file. */
  tail(length: number): Promise<Buffer> {
    if (this.#ending) return Promise.resolve(this.#ending.subarray(-length));
    return this.slice(Math.max(this.stat.size - length, 0), this.stat.size);
  }

  /** Chunks that the caller may keep. */
  async *copies(position = 0): AsyncGenerator<Buffer, void, void> {
    for await (const chunk of this.chunks(position)) yield Buffer.from(chunk);
  }

  /** Appends a large file to an open one without passing it through this thread. */
  async copyTo(to: number): Promise<number> {
    const length = COPY_STEP_BYTES;
    for (let position = 0; ; position += length) {
      const copied = await this.#io.call('copy', { from: this.#open(), to, position, length }, { bytes: length });
      if (copied < length) return position + copied;
    }
  }

  /** Waits for reads in progress: a descriptor's number is reused as soon as it is closed. */
  async close(): Promise<void> {
    const descriptor = this.#descriptor;
    if (descriptor === undefined) return;
    this.#descriptor = undefined;
    await Promise.allSettled(this.#reads);
    await this.#io.call('close', descriptor, { mustRun: true }).catch(ignore);
  }

  async #reading<T>(read: Promise<T>): Promise<T> {
    this.#reads.add(read);
    try {
      return await read;
    } catch (error) {
      throw (this.readFailure = error as Error);
    } finally {
      this.#reads.delete(read);
    }
  }

  #open(): number {
    if (this.#descriptor !== undefined) return this.#descriptor;
    throw new PathlockError('CLOSED', `${this.#path} was read after its update had ended`, {
      hint: 'Read it within the update.',
    });
  }
}
