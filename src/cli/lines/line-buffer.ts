const NEWLINE = 0x0a;
/** A line of 8 MiB fits, with its newline. */
const CAPACITY = (8 << 20) + 1;

/** What has been read and not yet appended. It is one block of memory, however small the pieces are that arrive. */
export class LineBuffer {
  readonly #bytes = Buffer.allocUnsafeSlow(CAPACITY);
  #length = 0;
  /** Where the last whole line ends. */
  #linesEnd = 0;
  #isInLine = false;

  /** Whether the last byte that was added is not a newline. */
  get isInLine(): boolean {
    return this.#isInLine;
  }

  /** Whether there is something to append. A line that fills the whole buffer has to go in pieces. */
  get isReady(): boolean {
    return this.#linesEnd > 0 || this.#length === CAPACITY;
  }

  get content(): Buffer {
    return this.#bytes.subarray(0, this.#length);
  }

  /** Takes as much of `chunk` as there is room for, and gives the rest. */
  add(chunk: Uint8Array): Uint8Array {
    const fitting = chunk.subarray(0, CAPACITY - this.#length);
    const end = fitting.lastIndexOf(NEWLINE) + 1;
    this.#bytes.set(fitting, this.#length);
    if (end > 0) this.#linesEnd = this.#length + end;
    if (fitting.length > 0) this.#isInLine = end < fitting.length;
    this.#length += fitting.length;
    return chunk.subarray(fitting.length);
  }

  /** A copy of the first lines: as many as fit in `maxBytes`, and at least one. It needs `isReady`. */
  peek(maxBytes: number): Buffer {
    if (this.#linesEnd === 0) return Buffer.from(this.content);
    const lines = this.content.subarray(0, this.#linesEnd);
    const end = lines.lastIndexOf(NEWLINE, maxBytes - 1) + 1 || lines.indexOf(NEWLINE) + 1;
    return Buffer.from(lines.subarray(0, end));
  }

  drop(bytes: number): void {
    this.#bytes.copyWithin(0, bytes, this.#length);
    this.#length -= bytes;
    this.#linesEnd = Math.max(this.#linesEnd - bytes, 0);
  }
}
