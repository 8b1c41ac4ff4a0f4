import { isInLitter } from '../config/names.js';
import type { Selector } from '../config/selection.js';
import { Content } from '../files/content.js';
import { readBundle, type Bundle } from '../files/fs/bundle.js';
import type { Folder } from '../files/fs/folder.js';
import { statAtPath } from '../files/lookups.js';
import type { OpenShare } from '../files/open-share.js';
import { isSameContent, isSameFile } from '../share/file-stat.js';
import { childOf, splitPath } from '../share/paths.js';
import type { Holes } from './holes.js';
import { Superseded } from './jobs.js';
import { Digest, type EarlierVersion, type Outline, Version } from './version.js';

const READ_AT_ONCE = 16;
/** Only in this many of a bundle's files, the last that were written, is a late write told from an edit. */
const NEWEST_FILES = 64;

type BundleFile = Bundle['files'][number];

/** Opens what a rule takes at a path: a file, or with `unit: folder` a bundle. */
export function openDelivery(
  share: OpenShare,
  selector: Selector,
  relative: string,
  { isLocked = false } = {},
): Promise<Version | undefined> {
  if (selector.takesFolders) return BundleVersion.find(share, relative, selector);
  return Version.open(share, relative, { markerName: selector.markerFor(splitPath(relative)[1]), isLocked });
}

/** A folder as one delivery. Its version is the names and the content of all its files but litter. */
export class BundleVersion extends Version {
  override readonly fault: string | undefined;
  readonly #share: OpenShare;
  readonly #bundle: Bundle;
  readonly #awaited: string | undefined;
  readonly #holes = new Map<string, Holes | undefined>();
  #digests: string[] | undefined;

  constructor(
    share: OpenShare,
    selector: Selector | undefined,
    relative: string,
    { bundle, folder }: { bundle: Bundle; folder: Folder },
  ) {
    const { marker, awaited } = selector?.readinessOf(bundle.files) ?? {};
    super(share, relative, { content: new Content(relative, bundle.stat), folder, companion: marker });
    this.fault = bundle.fault;
    this.#share = share;
    this.#bundle = bundle;
    this.#awaited = awaited;
  }

  /** Without a selector, it counts as ready. */
  static async find(share: OpenShare, relative: string, selector?: Selector): Promise<BundleVersion | undefined> {
    using place = await share.tree.place(relative);
    const { folder, name } = place;
    const bundle = folder && (await readBundle({ folder, name }, { isFresh: true }));
    return bundle && new BundleVersion(share, selector, relative, { bundle, folder: folder.retain() });
  }

  override get awaited(): string | undefined {
    return this.#awaited;
  }

  override get outline(): Outline {
    const data = this.#bundle.files.filter(({ relative }) => !isInLitter(relative));
    const newest = data.toSorted((a, b) => b.stat.ctimeMs - a.stat.ctimeMs).slice(0, NEWEST_FILES);
    return {
      newest: newest.map(({ relative, stat }) => ({ relative, size: stat.size, holes: this.#holes.get(relative) })),
    };
  }

  override async digest(): Promise<string> {
    return (await this.#ownDigests())[0]!;
  }

  override async isAmong(stored: (string | null)[]): Promise<boolean> {
    return (await this.#ownDigests()).some((digest) => stored.includes(digest));
  }

  async #ownDigests(): Promise<string[]> {
    return (this.#digests ??= await this.#digestsOf(this.#bundle.files, async (file, { relative, stat }) => {
      if (!isSameContent(stat, file.content.stat)) throw new Superseded();
      const digest = await file.digest();
      this.#holes.set(relative, file.outline?.holes);
      return digest;
    }));
  }

  /** New files alone do not count: they are as likely to be from a later step, or from a file manager. */
  override async continues({ digest, stat: earlier, outline }: EarlierVersion): Promise<boolean> {
    const newest = new Map(outline?.newest?.map((file) => [file.relative, file]));
    const isUntouched = ({ stat }: BundleFile): boolean => stat.ctimeMs <= earlier.ctimeMs;
    const known = this.#bundle.files.filter((file) => newest.has(file.relative) || isUntouched(file));
    if (known.every(isUntouched)) return false;
    const asItWas = (file: Version, { relative, stat }: BundleFile): Promise<string> =>
      file.digestAsItWas((newest.get(relative) ?? stat).size, newest.get(relative)?.holes);
    return (await this.#digestsOf(known, asItWas)).includes(digest);
  }

  override async successor(): Promise<string | undefined> {
    const current = await BundleVersion.find(this.#share, this.relative);
    try {
      if (!current || isSameContent(this.content.stat, current.content.stat)) return undefined;
      return (await current.digest()) === this.#digests?.[0] ? undefined : await current.digest();
    } finally {
      await current?.close();
    }
  }

  override async assertCurrent(): Promise<void> {
    const isThere = isSameFile(this.content.stat, await statAtPath(this.#share.tree, this.relative));
    if (!isThere || (await this.successor())) throw new Superseded();
  }

  /** The second digest has the litter in it too, as those have that release 0.2.0 has stored. */
  async #digestsOf(
    files: BundleFile[],
    ofOne: (file: Version, listed: BundleFile) => Promise<string>,
  ): Promise<string[]> {
    const lineFor = async (listed: BundleFile): Promise<string> => {
      const file = await Version.open(this.#share, childOf(this.relative, listed.relative));
      if (!file) throw new Superseded();
      return `${listed.relative}\0${await ofOne(file, listed).finally(() => file.close())}\0`;
    };
    const [ofData, ofAll] = [new Digest(), new Digest()];
    for (let start = 0; start < files.length; start += READ_AT_ONCE) {
      const some = files.slice(start, start + READ_AT_ONCE);
      for (const [index, line] of (await Promise.all(some.map(lineFor))).entries()) {
        ofAll.add(Buffer.from(line));
        if (!isInLitter(some[index]!.relative)) ofData.add(Buffer.from(line));
      }
    }
    return [ofData, ofAll].map((digest) => (digest.add(Buffer.from(this.fault ?? '')), digest.value));
  }
}
