import { type Selection, Selector } from '../config/selection.js';
import { STAGING_FOLDER } from '../files/protocol/layout.js';
import { readBundle } from '../files/fs/bundle.js';
import { deliverySignature, settlingMs } from '../share/file-stat.js';
import { childOf, relativeTo } from '../share/paths.js';
import { errnoOf } from '../support/errno.js';
import { drivers, identityOf, listFolder, statWatched } from './list-folder.js';
import type { AnyScanner, ScanListener } from './protocol.js';

const STALLED_AFTER_MS = 60_000;

/** For `unit: folder`: compares each subfolder of a rule's folder, as a whole, with what is known of it. */
export class BundleScanner implements AnyScanner {
  readonly top: string;
  readonly #selection: Selection;
  readonly #selector: Selector;
  readonly #listener: ScanListener;
  /** By name: the signature as last reported, the folders in it that are watched, and whether it is said to be stalled. */
  readonly #bundles = new Map<string, { signature: string | undefined; folders: string[]; isStalled?: boolean }>();
  readonly #unreadable = new Set<string>();

  constructor(root: string, selection: Selection, listener: ScanListener) {
    this.top = childOf(root, selection.watch);
    this.#selection = selection;
    this.#selector = new Selector(selection);
    this.#listener = listener;
  }

  get fileCount(): number {
    return this.#bundles.size;
  }

  forgetFiles(): void {
    for (const bundle of this.#bundles.values()) bundle.signature = undefined;
  }

  know(sharePath: string, signature: string): void {
    const name = relativeTo(this.#selection.watch, sharePath);
    if (name && !this.#selector.whyNotSelected(name))
      this.#bundles.set(name, { folders: [], ...this.#bundles.get(name), signature });
  }

  /** Scans the bundle that a path lies in, or with the empty path all of them. */
  async *scan(relative = ''): AsyncGenerator<void> {
    if (relative !== '') return await this.#examine(relative.split('/')[0]!);
    const stats = statWatched(this.top);
    this.#listener.entering(this.top, identityOf(stats));
    const names = (await listFolder(this.top, stats, 0)).flatMap((entry) => (entry.isDirectory() ? entry.name : []));
    if (names.includes(STAGING_FOLDER)) this.#listener.hasStaging(this.#selection.watch);
    for (const name of new Set([...names, ...this.#bundles.keys()])) {
      await this.#examine(name);
      yield;
    }
  }

  hint(absoluteFolder: string, name: string): string | undefined {
    const relative = relativeTo(this.top, absoluteFolder);
    return relative === undefined ? undefined : childOf(relative, name).split('/')[0];
  }

  mayHaveGrown(): boolean {
    return true;
  }

  async #examine(name: string): Promise<void> {
    if (this.#selector.whyNotSelected(name) && !this.#selector.placeHeldBy(name)) return;
    const known = this.#bundles.get(name);
    const folders: string[] = [];
    using top = await drivers.open(this.top);
    try {
      const bundle = await readBundle(
        { folder: top, name },
        { isFresh: false, onFolder: ({ path, id }) => (folders.push(path), this.#listener.entering(path, id)) },
      );
      for (const folder of known?.folders ?? []) if (!folders.includes(folder)) this.#listener.left(folder);
      const path = childOf(this.#selection.watch, name);
      if (!bundle) return void (this.#bundles.delete(name) && this.#listener.changed([path, null, 0]));
      const { marker, awaited, unfinished } = this.#selector.readinessOf(bundle.files);
      const signature = deliverySignature(bundle.stat, marker);
      const isStalled = unfinished !== undefined && Date.now() - unfinished.mtimeMs > STALLED_AFTER_MS;
      if (isStalled && !known?.isStalled)
        this.#listener.problem(
          childOf(this.top, name),
          `it waits for ${awaited}; if that has ended, delete or rename the file`,
        );
      this.#bundles.set(name, { signature, folders, isStalled });
      if (signature !== known?.signature && (!awaited || this.#selection.order))
        this.#listener.changed([path, signature, settlingMs(bundle.stat, marker, this.#selection.stableForMs)]);
    } catch (error) {
      const errno = errnoOf(error);
      if (errno === undefined) throw error;
      if (!this.#unreadable.has(name))
        this.#listener.problem(childOf(this.top, name), `it cannot be listed (${errno})`);
      this.#unreadable.add(name);
    }
  }
}
