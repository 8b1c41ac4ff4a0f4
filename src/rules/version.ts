import { createHash, hash } from 'node:crypto';
import type { Content } from '../files/content.js';
import type { Folder } from '../files/fs/folder.js';
import { statAtPath } from '../files/lookups.js';
import type { OpenShare } from '../files/open-share.js';
import { openLatest } from '../files/read.js';
import { deliverySignature, type FileStat, isSameFile, isUnchanged } from '../share/file-stat.js';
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
  write?: (chunk: Uint8Array) => Promise<void>,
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

  async digest(): Promise<string> {
    if (this.content.bytes) return (this.#digest ??= Digest.of(this.content.bytes));
    const digest = await digestOf(this.content.chunks());
    await this.assertCurrent();
    return (this.#digest = digest);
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
