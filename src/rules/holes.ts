// An uploader may give a file its full size first, and fill it in any order. What it has yet to write reads as NUL bytes.

/** Each has its start, and the position after its end. This is a format. */
export type Holes = [number, number][];

/** Most binary files have shorter runs of NUL. One at the very end counts whatever its length. */
const MIN_HOLE_BYTES = 512;
/** A write into a later hole is taken for an edit. */
const MAX_HOLES = 1000;

/** Finds the holes of a content that is given to it in order. */
export class HoleFinder {
  readonly #holes: Holes = [];
  #position = 0;
  /** The latest run of NUL, which the next chunk may continue. */
  #run: [number, number] = [0, 0];

  readonly add = (chunk: Uint8Array): void => {
    for (let start = chunk.indexOf(0), end; start >= 0; start = chunk.indexOf(0, end)) {
      for (end = start; chunk[end] === 0;) end++;
      const [earlierStart, earlierEnd] = this.#run;
      const isContinued = earlierEnd === this.#position + start;
      if (!isContinued && earlierEnd - earlierStart >= MIN_HOLE_BYTES && this.#holes.length < MAX_HOLES)
        this.#holes.push(this.#run);
      this.#run = [isContinued ? earlierStart : this.#position + start, this.#position + end];
    }
    this.#position += chunk.length;
  };

  /** Gives nothing if there is none. */
  get holes(): Holes | undefined {
    const [start, end] = this.#run;
    const isHole = end - start >= MIN_HOLE_BYTES || (end > start && end === this.#position);
    return isHole ? [...this.#holes, this.#run] : this.#holes.length > 0 ? this.#holes : undefined;
  }
}

/** A content as it was before its holes were filled. */
export async function* withHoles(chunks: AsyncIterable<Buffer>, holes: Holes = []): AsyncGenerator<Buffer> {
  let position = 0;
  for await (const chunk of chunks) {
    const inside = holes.filter(([start, end]) => end > position && start < position + chunk.length);
    const copy = inside.length > 0 ? Buffer.from(chunk) : chunk;
    for (const [start, end] of inside)
      copy.fill(0, Math.max(start - position, 0), Math.min(end - position, copy.length));
    position += chunk.length;
    yield copy;
  }
}
