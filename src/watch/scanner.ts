import fs from 'node:fs';
import { type Selection, Selector } from '../config/selection.js';
import { STAGING_FOLDER } from '../files/protocol/layout.js';
import { deliverySignature, signatureHash, hashOfSignature, settlingMs } from '../share/file-stat.js';
import { childOf, relativeTo, splitPath } from '../share/paths.js';
import { errnoOf, GONE, ignoring } from '../support/errno.js';
import { identityOf, keepStatsCached, type Listed, listFolder, statWatched } from './list-folder.js';
import type { AnyScanner, ScanListener } from './protocol.js';

interface Folder {
  /** Each file's signature hash, as last reported. */
  files: Map<string, number>;
  subfolders: Set<string>;
  /** Its ctime when it was listed, unless that was too recent to show a further change. */
  listedAt?: number | undefined;
}

/** A file that is there, but whose marker is not. */
const UNREADY = -1;
/** PostgreSQL cannot index much more. */
const MAX_PATH_BYTES = 2000;
const NOT_UTF8 = 'its name is not UTF-8; rename it';
const TICK_MS = 20;
const FILES_PER_SLICE = 2000;

/** Compares each file in a rule's folder with what is known of it. */
export class Scanner implements AnyScanner {
  readonly top: string;
  readonly #selection: Selection;
  readonly #selector: Selector;
  readonly #listener: ScanListener;
  readonly #folders = new Map<string, Folder>();
  /** The files that each marker stands for. */
  readonly #markers = new Map<string, Set<string>>();
  #reportedProblems = new Set<string>();

  constructor(root: string, selection: Selection, listener: ScanListener) {
    this.#selection = selection;
    this.#selector = new Selector(selection);
    this.top = childOf(root, selection.watch);
    this.#listener = listener;
  }

  get fileCount(): number {
    let count = 0;
    for (const { files } of this.#folders.values()) count += files.size;
    return count;
  }

  forgetFiles(): void {
    for (const { files } of this.#folders.values()) files.clear();
  }

  /** A file that the rule no longer selects is left out, so that its history is there if the rule takes it again. */
  know(sharePath: string, signature: string): void {
    const relative = relativeTo(this.#selection.watch, sharePath);
    if (!relative) return;
    const [folder, name] = splitPath(relative);
    if (!this.#selector.whyNotMatched(relative, name))
      this.#folderAt(folder)?.files.set(name, hashOfSignature(signature));
  }

  async *scan(relative = '', deep = true): AsyncGenerator<void> {
    const folder = this.#folderAt(relative);
    const entries = folder && (await this.#list(folder, relative));
    if (!folder || !entries) return;
    let unseen = folder.files.size + folder.subfolders.size;
    const subfolders: string[] = [];
    const renewStats = keepStatsCached(childOf(this.top, relative));
    for (const [index, entry] of entries.entries()) {
      const renewing = renewStats(entries.length - index);
      if (renewing) await renewing;
      const { name } = entry;
      if (name === STAGING_FOLDER) this.#listener.hasStaging(childOf(this.#selection.watch, relative));
      const known = entry.isDirectory() ? folder.subfolders.has(name) : folder.files.has(name);
      if (known) unseen--;
      if (entry.isDirectory()) {
        if (deep || !known) subfolders.push(name);
      } else if (known || this.#isReported(childOf(relative, name), name)) {
        this.#examine(folder, relative, name);
      }
      if (index % FILES_PER_SLICE === FILES_PER_SLICE - 1) yield;
    }
    // A listing can miss a name that is being replaced, so each is looked up before it counts as gone.
    if (unseen !== 0 || entries.length >= FILES_PER_SLICE)
      for (const name of missingFrom(entries, folder)) this.#recheck(folder, relative, name);
    yield;
    for (const name of subfolders) yield* this.scan(childOf(relative, name));
  }

  hint(absoluteFolder: string, name: string): string | undefined {
    const relative = relativeTo(this.top, absoluteFolder);
    const folder = relative === undefined ? undefined : this.#folders.get(relative);
    if (relative === undefined || !folder) return undefined;
    const entry = childOf(relative, name);
    for (const marked of [...(this.#markers.get(entry) ?? [])]) this.#examine(folder, relative, marked);
    if (!this.#selector.isListed(entry, name) && !this.#selector.placeHeldBy(entry)) return undefined;
    return this.#recheck(folder, relative, name)?.isDirectory() ? entry : undefined;
  }

  mayHaveGrown(relative: string): boolean {
    const stats = this.#stat(relative);
    return typeof stats === 'object' && stats.ctimeMs !== this.#folders.get(relative)?.listedAt;
  }

  #isReported(entry: string, name: string): boolean {
    return !this.#selector.whyNotMatched(entry, name) || this.#selector.placeHeldBy(entry) !== undefined;
  }

  #recheck(folder: Folder, relative: string, name: string): fs.Stats | undefined {
    const entry = childOf(relative, name);
    const stats = this.#stat(entry);
    if (stats === 'unknown') return undefined;
    if (!stats?.isDirectory() && folder.subfolders.delete(name)) this.#dropFolder(entry);
    if (this.#isReported(entry, name)) this.#compare(folder, relative, name, stats?.isDirectory() ? undefined : stats);
    return stats;
  }

  #examine(folder: Folder, relative: string, name: string): void {
    const stats = this.#stat(childOf(relative, name));
    if (stats !== 'unknown') this.#compare(folder, relative, name, stats);
  }

  #compare(folder: Folder, relative: string, name: string, stats: fs.Stats | undefined): void {
    const markerName = this.#selector.markerFor(name);
    const markerPath = markerName && childOf(relative, markerName);
    if (!stats?.isFile()) {
      const entry = childOf(relative, name);
      if (stats) this.#reportProblem(entry, 'it is not a regular file, so it is neither followed nor opened');
      else if (name.includes('\ufffd')) this.#reportProblem(entry, NOT_UTF8);
      const marked = markerPath ? this.#markers.get(markerPath) : undefined;
      if (marked?.delete(name) && marked.size === 0) this.#markers.delete(markerPath!);
      if (folder.files.delete(name)) this.#report(entry, null, 0);
      return;
    }
    const marker = markerPath ? this.#stat(markerPath) : undefined;
    if (marker === 'unknown') return;
    if (markerPath) this.#markers.set(markerPath, (this.#markers.get(markerPath) ?? new Set<string>()).add(name));
    // A file that waits for its marker has to hold back later ones, if the rule has an order.
    const hash = markerPath && !marker && !this.#selection.order ? UNREADY : signatureHash(stats, marker);
    if (folder.files.get(name) === hash) return;
    const entry = childOf(relative, name);
    if (Buffer.byteLength(childOf(this.#selection.watch, entry)) > MAX_PATH_BYTES) {
      return this.#reportProblem(entry, `its path in the share is longer than ${MAX_PATH_BYTES} bytes`);
    }
    folder.files.set(name, hash);
    if (hash !== UNREADY)
      this.#report(entry, deliverySignature(stats, marker), settlingMs(stats, marker, this.#selection.stableForMs));
  }

  async #list(folder: Folder, relative: string): Promise<Listed[] | undefined> {
    const absolute = childOf(this.top, relative);
    try {
      const stats = relative === '' ? statWatched(absolute) : fs.lstatSync(absolute);
      if (!stats.isDirectory()) return undefined;
      this.#listener.entering(absolute, identityOf(stats));
      folder.listedAt = Math.abs(Date.now() - stats.ctimeMs) > TICK_MS ? stats.ctimeMs : undefined;
      return await listFolder(absolute, stats, folder.files.size);
    } catch (error) {
      const errno = errnoOf(error);
      if (relative === '' || errno === undefined) throw error;
      if (relative.includes('\ufffd')) this.#reportProblem(relative, NOT_UTF8);
      else if (!GONE.includes(errno)) this.#reportProblem(relative, `the folder cannot be listed (${errno})`);
      return undefined;
    }
  }

  /** An error is no proof that a file has gone. */
  #stat(relative: string): fs.Stats | undefined | 'unknown' {
    try {
      return ignoring(['ENOTDIR', 'ENAMETOOLONG'], () =>
        fs.lstatSync(childOf(this.top, relative), { throwIfNoEntry: false }),
      );
    } catch (error) {
      if (errnoOf(error) !== 'ESTALE') this.#reportProblem(relative, `it cannot be examined (${errnoOf(error)})`);
      return 'unknown';
    }
  }

  /** The record of a folder, made on demand, unless the rule does not walk it. */
  #folderAt(relative: string): Folder | undefined {
    let folder = this.#folders.get(relative);
    if (folder) return folder;
    if (relative !== '') {
      const [above, name] = splitPath(relative);
      const parent = this.#selector.isListed(relative, name) ? this.#folderAt(above) : undefined;
      if (!parent) return undefined;
      parent.subfolders.add(name);
    }
    this.#folders.set(relative, (folder = { files: new Map(), subfolders: new Set() }));
    return folder;
  }

  #dropFolder(relative: string): void {
    const folder = this.#folders.get(relative);
    if (!folder) return;
    for (const name of [...folder.files.keys()]) this.#compare(folder, relative, name, undefined);
    for (const name of folder.subfolders) this.#dropFolder(childOf(relative, name));
    this.#folders.delete(relative);
    this.#listener.left(childOf(this.top, relative));
  }

  #report(relative: string, signature: string | null, settling: number): void {
    this.#listener.changed([childOf(this.#selection.watch, relative), signature, settling]);
  }

  #reportProblem(relative: string, message: string): void {
    if (this.#reportedProblems.has(relative)) return;
    if (this.#reportedProblems.size > 100_000) this.#reportedProblems = new Set();
    this.#reportedProblems.add(relative);
    this.#listener.problem(childOf(this.top, relative), message);
  }
}

function missingFrom(entries: Listed[], { files, subfolders }: Folder): string[] {
  const listed = new Map(entries.map((entry) => [entry.name, entry.isDirectory()]));
  return [
    ...[...files.keys()].filter((name) => listed.get(name) !== false),
    ...[...subfolders].filter((name) => !listed.get(name)),
  ];
}
