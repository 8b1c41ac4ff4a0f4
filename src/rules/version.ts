import { createHash, hash } from 'node:crypto';
import { Content } from '../files/content.js';
import type { Folder } from '../files/fs/folder.js';
import type { OpenResult } from '../files/io/open-latest.js';
import type { OpenShare } from '../files/open-share.js';
import { deliverySignature, type FileStat, isSameFile, isUnchanged } from '../share/file-stat.js';
import { childOf } from '../share/paths.js';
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

  protected constructor(
    share: OpenShare,
    relative: string,
    opened: OpenResult & { kind: 'file' },
    markerName?: string,
  ) {
    this.#markerName = markerName;
    this.#share = share;
    this.relative = relative;
    this.content = new Content(share.io, childOf(share.info.root, relative), opened.content);
    this.folder = opened.folder!;
    this.marker = opened.companion;
  }

  /** Gives nothing unless a regular file is there, with no symlink on the way. */
  static async open(
    share: OpenShare,
    relative: string,
    { markerName, isLocked = false }: { markerName?: string | undefined; isLocked?: boolean } = {},
  ): Promise<Version | undefined> {
    const request = { path: relative, companion: markerName, keepFolder: true };
    let opened = await share.openLatest({ ...request, isLocked });
    if (opened.kind === 'interrupted') {
      await share.repair(relative);
      opened = await share.openLatest(request);
    }
    return opened.kind === 'file' ? new Version(share, relative, opened, markerName) : undefined;
  }

  async close(): Promise<void> {
    await this.content.close();
    this.#share.closeFolder(this.folder);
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
    const stat = await this.#share.io.call('statAtPath', this.relative);
    if (!stat || isUnchanged(this.content.stat, stat)) return undefined;
    const digest = await (await Version.open(this.#share, this.relative))?.digestAndClose();
    return digest === this.#digest ? undefined : digest;
  }

  /** A command may `chmod` or `touch` its input, which changes its times and makes no new version. */
  async assertCurrent(): Promise<void> {
    const stat = await this.#share.io.call('statAtPath', this.relative);
    if (isUnchanged(this.content.stat, stat)) return;
    const again =
      this.#digest && isSameFile(this.content.stat, stat) ? await Version.open(this.#share, this.relative) : undefined;
    if (!again || (await again.digestAndClose()) !== this.#digest) throw new Superseded();
  }
}
