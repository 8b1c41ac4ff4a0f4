import { createHash, hash } from 'node:crypto';
import { Content } from '../files/content.js';
import type { OpenShare } from '../files/open-share.js';
import { deliverySignature, type FileStat, isUnchanged } from '../share/file-stat.js';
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

/** A watched file as its job found it. The job closes its content. */
export class Version {
  readonly path: string;
  readonly content: Content;
  readonly marker: FileStat | undefined;
  readonly #share: OpenShare;
  #digest: string | undefined;

  private constructor(share: OpenShare, path: string, content: Content, marker: FileStat | undefined) {
    this.#share = share;
    this.path = path;
    this.content = content;
    this.marker = marker;
  }

  /** Gives nothing unless a regular file is there, with no symlink on the way. */
  static async open(share: OpenShare, path: string, markerName: string | undefined): Promise<Version | undefined> {
    const request = { given: path, plain: true, companion: markerName };
    let opened = await share.openLatest(request);
    if (opened.kind === 'absent' && opened.replacing) {
      await share.recover(path);
      opened = await share.openLatest(request);
    }
    return opened.kind === 'file'
      ? new Version(share, path, new Content(share.io, path, opened.content), opened.companion)
      : undefined;
  }

  get signature(): string {
    return deliverySignature(this.content.facts, this.marker);
  }

  async digest(): Promise<string> {
    if (this.content.bytes) return (this.#digest ??= Digest.of(this.content.bytes));
    const digest = new Digest();
    for await (const chunk of this.content.chunks()) digest.add(chunk);
    await this.assertCurrent();
    return (this.#digest = digest.value);
  }

  /** A command may `chmod` or `touch` its input, which changes the facts and makes no new version. */
  async assertCurrent(): Promise<void> {
    const facts = await this.#share.io.call('statLatest', this.path);
    if (isUnchanged(this.content.facts, facts)) return;
    const again =
      this.#digest && facts?.ino === this.content.facts.ino
        ? await Version.open(this.#share, this.path, undefined)
        : undefined;
    if (!again || (await again.digest().finally(() => again.content.close())) !== this.#digest) throw new Superseded();
  }
}
