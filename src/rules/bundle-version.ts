import type { Selector } from '../config/selection.js';
import { Content } from '../files/content.js';
import { readBundle, type Bundle } from '../files/fs/bundle.js';
import type { Folder } from '../files/fs/folder.js';
import { statAtPath } from '../files/lookups.js';
import type { OpenShare } from '../files/open-share.js';
import { isSameContent, isSameFile } from '../share/file-stat.js';
import { childOf, splitPath } from '../share/paths.js';
import { Superseded } from './jobs.js';
import { Digest, Version } from './version.js';

const READ_AT_ONCE = 16;

/** Opens what a rule takes at a path: a file, or with `unit: folder` a bundle. */
export function openDelivery(
  share: OpenShare,
  selector: Selector,
  relative: string,
  { isLocked = false } = {},
): Promise<Version | undefined> {
  if (selector.takesFolders) return BundleVersion.find(share, selector, relative);
  return Version.open(share, relative, { markerName: selector.markerFor(splitPath(relative)[1]), isLocked });
}

/** A folder as one delivery. Its version is the names and the content of all its files. */
class BundleVersion extends Version {
  override readonly fault: string | undefined;
  readonly #share: OpenShare;
  readonly #selector: Selector;
  readonly #bundle: Bundle;
  readonly #awaited: string | undefined;
  #digest: string | undefined;

  constructor(
    share: OpenShare,
    selector: Selector,
    relative: string,
    { bundle, folder }: { bundle: Bundle; folder: Folder },
  ) {
    const { marker, awaited } = selector.readinessOf(bundle.files);
    super(share, relative, { content: new Content(relative, bundle.stat), folder, companion: marker });
    this.fault = bundle.fault;
    this.#share = share;
    this.#selector = selector;
    this.#bundle = bundle;
    this.#awaited = awaited;
  }

  static async find(share: OpenShare, selector: Selector, relative: string): Promise<BundleVersion | undefined> {
    using place = await share.tree.place(relative);
    const { folder, name } = place;
    const bundle = folder && (await readBundle({ folder, name }, { isFresh: true }));
    return bundle && new BundleVersion(share, selector, relative, { bundle, folder: folder.retain() });
  }

  override get awaited(): string | undefined {
    return this.#awaited;
  }

  override async digest(): Promise<string> {
    if (this.#digest) return this.#digest;
    const digest = new Digest();
    const { files } = this.#bundle;
    for (let start = 0; start < files.length; start += READ_AT_ONCE)
      for (const line of await Promise.all(files.slice(start, start + READ_AT_ONCE).map((file) => this.#lineFor(file))))
        digest.add(Buffer.from(line));
    digest.add(Buffer.from(this.fault ?? ''));
    return (this.#digest = digest.value);
  }

  override async successor(): Promise<string | undefined> {
    const current = await BundleVersion.find(this.#share, this.#selector, this.relative);
    try {
      if (!current || isSameContent(this.content.stat, current.content.stat)) return undefined;
      return (await current.digest()) === this.#digest ? undefined : await current.digest();
    } finally {
      await current?.close();
    }
  }

  override async assertCurrent(): Promise<void> {
    const isThere = isSameFile(this.content.stat, await statAtPath(this.#share.tree, this.relative));
    if (!isThere || (await this.successor())) throw new Superseded();
  }

  async #lineFor({ relative, stat }: Bundle['files'][number]): Promise<string> {
    const file = await Version.open(this.#share, childOf(this.relative, relative));
    const digest = await file?.digestAndClose();
    if (!file || !isSameContent(stat, file.content.stat)) throw new Superseded();
    return `${relative}\0${digest}\0`;
  }
}
