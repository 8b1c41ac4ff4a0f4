import { type FileStat, isFolder, isRegular, type LiveStat } from '../share/file-stat.js';
import { joined } from '../support/bytes.js';
import { allowing } from '../support/errno.js';
import { PathlockError } from '../support/errors.js';
import { type Entry, pathOf } from './fs/folder.js';
import { CHUNK_BYTES, type OpenFile, SMALL_FILE_BYTES } from './fs/open-file.js';

/** Node's strings end just short of 512 MiB. */
const MAX_BYTES_IN_MEMORY = 500 << 20;

/** One version of a file. It stays readable when its name is replaced. */
export class Content {
  readonly stat: LiveStat;
  /** All of a small file. */
  readonly bytes: Buffer | undefined;
  readFailure: Error | undefined;
  readonly #path: string;
  readonly #reads = new Set<Promise<unknown>>();
  readonly #ending: Buffer | undefined;
  #file: OpenFile | undefined;

  /** It has all of the content, an open file that it closes or, for an append, only the content's `ending`. */
  constructor(
    path: string,
    stat: LiveStat,
    { bytes, file, ending }: { bytes?: Buffer; file?: OpenFile; ending?: Buffer } = {},
  ) {
    [this.#path, this.stat, this.bytes, this.#file, this.#ending] = [path, stat, bytes, file, ending];
  }

  /** Opens the latest version of a regular file whose name has been refreshed. `seen` is a hint of its size. */
  static async open(entry: Entry, seen?: FileStat): Promise<Content | undefined> {
    const { folder, name } = entry;
    const contentOf = async (opening: Promise<OpenFile | undefined> | undefined): Promise<Content | undefined> => {
      const file = await opening;
      const content = await file?.closeIfFails(Content.of(entry, file));
      if (content?.bytes) await file!.closeQuietly();
      return content;
    };
    // A large file needs the cache, which reads ahead. EINVAL: this mount reads uncached only in whole blocks.
    const isSmall = seen !== undefined && seen.size > 0 && seen.size <= SMALL_FILE_BYTES;
    return (
      (isSmall && (await allowing(['EINVAL'], contentOf(folder.openUncached?.(name))))) ||
      contentOf(folder.openLatest(name))
    );
  }

  /** Reads an open file if it is small. The caller then closes it. */
  static async of(entry: Entry, file: OpenFile, known?: LiveStat): Promise<Content> {
    const stat = known ?? (await file.stat());
    refuseIrregular(pathOf(entry), stat);
    const bytes = stat.size > SMALL_FILE_BYTES ? undefined : await file.readStart(stat.size);
    return new Content(pathOf(entry), stat, bytes && bytes.length <= stat.size ? { bytes } : { file });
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
    const pieces = [await this.#reading(this.#open().readStart(size))];
    if (pieces[0]!.length > size) for await (const chunk of this.copies(size + 1)) pieces.push(chunk);
    return joined(pieces);
  }

  /** Each chunk is overwritten by the next. */
  async *chunks(position = 0, end = Infinity): AsyncGenerator<Buffer, void, void> {
    if (this.bytes) return yield this.bytes.subarray(position, end);
    const into = Buffer.allocUnsafeSlow(Math.max(Math.min(CHUNK_BYTES, end - position), 0));
    for (let count = 1; count > 0 && position < end; position += count) {
      count = await this.#reading(this.#open().readInto(into.subarray(0, end - position), position));
      if (count > 0) yield into.subarray(0, count);
    }
  }

  async slice(start: number, end: number): Promise<Buffer> {
    if (this.bytes) return this.bytes.subarray(start, end);
    return this.#reading(this.#open().read(start, Math.max(Math.min(end, this.stat.size) - start, 0)));
  }

  /** The last `length` bytes, or all of a shorter file. */
  tail(length: number): Promise<Buffer> {
    if (this.#ending) return Promise.resolve(this.#ending.subarray(-length));
    return this.slice(Math.max(this.stat.size - length, 0), this.stat.size);
  }

  async equals(other: Content): Promise<boolean> {
    if (this.stat.size !== other.stat.size) return false;
    let position = 0;
    for await (const chunk of this.chunks())
      if (!chunk.equals(await other.slice(position, (position += chunk.length)))) return false;
    return true;
  }

  /** Chunks that the caller may keep. */
  async *copies(position = 0): AsyncGenerator<Buffer, void, void> {
    for await (const chunk of this.chunks(position)) yield Buffer.from(chunk);
  }

  /** Waits for reads in progress: a descriptor's number is reused as soon as it is closed. */
  async close(): Promise<void> {
    const file = this.#file;
    this.#file = undefined;
    if (file) await Promise.allSettled(this.#reads).then(() => file.closeQuietly());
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

  #open(): OpenFile {
    if (this.#file) return this.#file;
    throw new PathlockError('CLOSED', `${this.#path} was read after its update had ended`, {
      hint: 'Read it within the update.',
    });
  }
}

export function refuseIrregular(path: string, stat: FileStat): void {
  if (!isRegular(stat)) throw irregularFile(path, isFolder(stat) ? 'a folder' : undefined);
}

export function irregularFile(path: string, what = 'not a regular file'): PathlockError {
  return new PathlockError('CANNOT_OPEN', `${path} is ${what}`, { hint: 'Give the path of a regular file.', path });
}
