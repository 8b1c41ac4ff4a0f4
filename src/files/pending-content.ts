import { asBuffer, joined } from '../support/bytes.js';
import type { Commit } from './protocol/commit.js';

/** The content that a commit's changes have made so far. The old content is loaded only if one of them asks for it. */
export class PendingContent {
  readonly #commit: Commit;
  /** Whether the pieces come after the old content, rather than in its place. */
  #extendsBase: boolean;
  #pieces: Uint8Array[] = [];
  #loadedBase: Buffer | undefined;
  /** Every caller asks for the same length. */
  #baseStart: Promise<Buffer> | undefined;
  #touched = false;

  constructor(commit: Commit) {
    this.#commit = commit;
    this.#extendsBase = commit.base !== undefined;
    this.#loadedBase = commit.base?.bytes;
  }

  get exists(): boolean {
    return this.#extendsBase || this.#pieces.length > 0;
  }

  get size(): number {
    return this.#pieces.reduce((sum, { length }) => sum + length, this.#extendsBase ? this.#commit.base!.stat.size : 0);
  }

  get isLoaded(): boolean {
    return !this.#extendsBase || this.#loadedBase !== undefined;
  }

  async load(): Promise<void> {
    this.#loadedBase = await this.#commit.base?.whole();
  }

  /** Needs `isLoaded`. */
  current(): Buffer | undefined {
    if (this.#extendsBase) this.#pieces.unshift(this.#loadedBase!);
    this.#extendsBase = false;
    if (this.#pieces.length > 1) this.#pieces = [joined(this.#pieces)];
    return this.#pieces[0] && asBuffer(this.#pieces[0]);
  }

  async lastByte(): Promise<number | undefined> {
    const last = this.#pieces.findLast(({ length }) => length > 0);
    return (last ?? (this.#extendsBase ? await this.#commit.base!.tail(1) : undefined))?.at(-1);
  }

  async start(length: number): Promise<Buffer> {
    const old = this.#extendsBase ? await (this.#baseStart ??= this.#commit.readStart(length)) : Buffer.alloc(0);
    const pieces = [old, ...this.#pieces];
    const available = pieces.reduce((sum, piece) => sum + piece.length, 0);
    return Buffer.concat(pieces, Math.min(length, available));
  }

  append(bytes: Uint8Array): void {
    this.#pieces.push(bytes);
    this.#touched ||= bytes.length > 0 || !this.#commit.base;
  }

  replace(bytes: Uint8Array): void {
    this.#pieces = [bytes];
    this.#extendsBase = false;
    this.#touched = true;
  }

  /** Writes what it must now, and gives the rest. `undefined` means that the file would be the same as it is. */
  async finish(): Promise<Uint8Array | undefined> {
    if (!this.#touched) return undefined;
    if (this.#extendsBase && this.#loadedBase) this.#pieces.unshift(this.#loadedBase);
    else if (this.#extendsBase) await this.#commit.writer.copyBase();
    const tail = joined(this.#pieces);
    return this.#loadedBase?.equals(tail) ? undefined : tail;
  }
}
