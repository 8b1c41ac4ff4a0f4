import { createHash, hash } from 'node:crypto';
import { Content } from '../files/content.js';
import type { Mount } from '../files/mount.js';
import { deliverySignature, type FileFacts, isUnchanged } from '../share/file-facts.js';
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
  readonly marker: FileFacts | undefined;
  readonly #mount: Mount;
  #digest: string | undefined;

  private constructor(mount: Mount, path: string, content: Content, marker: FileFacts | undefined) {
    this.#mount = mount;
    this.path = path;
    this.content = content;
    this.marker = marker;
  }

  /** Gives nothing unless a regular file is there, with no symlink on the way. */
  static async open(mount: Mount, path: string, markerName: string | undefined): Promise<Version | undefined> {
    const request = { given: path, plain: true, companion: markerName };
    let sight = await mount.look(request);
    if (sight.kind === 'absent' && sight.replacing) {
      await mount.recover(path);
      sight = await mount.look(request);
    }
    return sight.kind === 'file'
      ? new Version(mount, path, new Content(mount.disk, path, sight.content), sight.companion)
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
    const facts = await this.#mount.disk.call('freshFacts', this.path);
    if (isUnchanged(this.content.facts, facts)) return;
    const again =
      this.#digest && facts?.ino === this.content.facts.ino
        ? await Version.open(this.#mount, this.path, undefined)
        : undefined;
    if (!again || (await again.digest().finally(() => again.content.close())) !== this.#digest) throw new Superseded();
  }
}
