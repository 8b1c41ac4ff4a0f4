import { createHash, hash } from 'node:crypto';
import type { Content } from '../files/content.js';
import type { Folder } from '../files/fs/folder.js';
import { statAtPath } from '../files/lookups.js';
import type { OpenShare } from '../files/open-share.js';
import { openLatest } from '../files/read.js';
import { deliverySignature, type FileStat, isSameFile, isUnchanged } from '../share/file-stat.js';
import { HoleFinder, type Holes, withHoles } from './holes.js';
import { Superseded } from './jobs.js';

/** A version is known by the SHA-256 of its content. */
export class Digest {
  readonly #hash = createHash('sha256');
  bytes = 0;

  static of(bytes: Uint8Array): string {
    return hash('sha256', bytes, 'base64');
  }

  add(chunk: Uint8Array): void {
    this.#hash.update(chunk);
    this.bytes += chunk.length;
  }

  get value(): string {
    return this.#hash.copy().digest('base64');
  }
}

/** `write` gets each chunk on the way. */
export async function digestOf(
  chunks: AsyncIterable<Uint8Array>,
  write?: (chunk: Uint8Array) => Promise<void> | void,
): Promise<string> {
  const digest = new Digest();
  for await (const chunk of chunks) {
    digest.add(chunk);
    await write?.(chunk);
  }
  return digest.value;
}

export async function startsWith(content: Content, start: { digest: string; bytes: number }): Promise<boolean> {
  return start.bytes <= content.stat.size && (await digestOf(content.chunks(0, start.bytes))) === start.digest;
}

/** Where a version can still be written to without a change to what it has. This is a format. */
export interface Outline {
  holes?: Holes | undefined;
  /** For a bundle: the files that were written last. */
  newest?: { relative: string; size: number; holes?: Holes | undefined }[];
}

/** A version that a rule has had. */
export interface EarlierVersion {
  digest: string;
  stat: FileStat;
  outline?: Outline | undefined;
}

/** A watched file as its job found it, with its folder held open. The caller closes it. */
export class Version {
  /** Share-relative. */
  readonly relative: string;
  readonly content: Content;
  readonly folder: Folder;
  readonly marker: FileStat | undefined;
  /** Why it cannot be handled at all. */
  readonly fault: string | undefined;
  readonly #markerName: string | undefined;
  readonly #share: OpenShare;
  #digest: string | undefined;
  #holes: Holes | undefined;
  #isClosed = false;

  protected constructor(
    share: OpenShare,
    relative: string,
    opened: { content: Content; folder: Folder; companion?: FileStat | undefined },
    markerName?: string,
  ) {
    this.#markerName = markerName;
    this.#share = share;
    this.relative = relative;
    this.content = opened.content;
    this.folder = opened.folder;
    this.marker = opened.companion;
  }

  /** Gives nothing unless a regular file is there, with no symlink on the way. */
  static async open(
    share: OpenShare,
    relative: string,
    { markerName, isLocked = false }: { markerName?: string | undefined; isLocked?: boolean } = {},
  ): Promise<Version | undefined> {
    using place = await share.tree.place(relative);
    const options = { companion: markerName, isInput: true };
    let opened = await openLatest(share.tree, place, { ...options, isLocked });
    if (opened.kind === 'interrupted') {
      await share.repair(relative);
      opened = await openLatest(share.tree, place, options);
    }
    if (opened.kind !== 'file') return undefined;
    return new Version(share, relative, { ...opened, folder: place.folder!.retain() }, markerName);
  }

  async close(): Promise<void> {
    await this.content.close();
    if (!this.#isClosed) this.folder.release();
    this.#isClosed = true;
  }

  /** What it waits for before it is ready. */
  get awaited(): string | undefined {
    return this.#markerName !== undefined && !this.marker ? `its marker ${this.#markerName}` : undefined;
  }

  get signature(): string {
    return deliverySignature(this.content.stat, this.marker);
  }

  /** A marker that is older than its file, or of the same tick, may have been copied first. */
  get isProvedComplete(): boolean {
    const [{ stat }, { marker }] = [this.content, this];
    return marker !== undefined && marker.ctimeMs > stat.ctimeMs && marker.mtimeMs >= stat.mtimeMs;
  }

  /** Known once the digest has been taken. */
  get outline(): Outline | undefined {
    return this.#holes && { holes: this.#holes };
  }

  async digest(): Promise<string> {
    const { bytes } = this.content;
    if (bytes && this.#digest) return this.#digest;
    const finder = new HoleFinder();
    if (bytes) finder.add(bytes);
    const digest = bytes ? Digest.of(bytes) : await digestOf(this.content.chunks(), finder.add);
    if (!bytes) await this.assertCurrent();
    this.#holes = finder.holes;
    return (this.#digest = digest);
  }

  /** Whether one of some stored digests stands for this version. */
  async isAmong(stored: (string | null)[]): Promise<boolean> {
    return stored.includes(await this.digest());
  }

  /** Whether it differs from an earlier version only as an upload that has gone on would: at its end, or in its holes. */
  async continues({ digest, stat, outline }: EarlierVersion): Promise<boolean> {
    return (await this.digestAsItWas(stat.size, outline?.holes)) === digest;
  }

  digestAsItWas(size: number, holes?: Holes): Promise<string> {
    return digestOf(withHoles(this.content.chunks(0, size), holes));
  }

  async digestAndClose(): Promise<string> {
    try {
      return await this.digest();
    } finally {
      await this.close();
    }
  }

  /** The digest of the file at this path, if it has other content by now. */
  async successor(): Promise<string | undefined> {
    const stat = await statAtPath(this.#share.tree, this.relative);
    if (!stat || isUnchanged(this.content.stat, stat)) return undefined;
    const digest = await (await Version.open(this.#share, this.relative))?.digestAndClose();
    return digest === this.#digest ? undefined : digest;
  }

  /** A command may `chmod` or `touch` its input, which changes its times and makes no new version. */
  async assertCurrent(): Promise<void> {
    const stat = await statAtPath(this.#share.tree, this.relative);
    if (isUnchanged(this.content.stat, stat)) return;
    const again =
      this.#digest && isSameFile(this.content.stat, stat) ? await Version.open(this.#share, this.relative) : undefined;
    if (!again || (await again.digestAndClose()) !== this.#digest) throw new Superseded();
  }
}
