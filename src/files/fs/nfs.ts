import { constants, type Dir } from 'node:fs';
import type { LiveStat } from '../../share/file-stat.js';
import { ignore } from '../../support/async.js';
import { allowing, GONE } from '../../support/errno.js';
import { CachingFolder } from './caching.js';
import { flagsFor } from './folder.js';
import type { OpenFile } from './open-file.js';
import { READING } from './open-folder.js';

const { O_DIRECT, O_SYNC } = constants;

/** The kernel's NFS client can recheck a name that it has cached as present, but not one that it has cached as absent. */
export class NfsFolder extends CachingFolder {
  override readonly allowsQuick = true;
  override readonly hasStableInodes = true;
  override readonly writeThrough = O_SYNC | O_DIRECT;
  #listing: Promise<Dir | void> | undefined;

  /** The server stores a change to a folder before it answers, so the client's fsync of a folder does nothing. */
  override sync(): Promise<void> {
    return Promise.resolve();
  }

  /** The client sends whole cached pages, so a late writer could put stale bytes beside its own. O_DIRECT sends only those. */
  override async openLatest(name: string, toWrite = false): Promise<OpenFile | undefined> {
    if (!toWrite) return super.openLatest(name);
    const open = (): Promise<OpenFile | undefined> => this.openIfThere(name, flagsFor(true) | O_DIRECT);
    await this.recheck(name);
    // If the name led to a version that is gone, the first failure has cleared that from the cache.
    return (await allowing(GONE, open())) ?? open();
  }

  /** With O_DIRECT the client also declines a delegation, which would have to be given back before the rename. */
  override openUncached(name: string): Promise<OpenFile | undefined> {
    return this.openIfThere(name, READING | O_DIRECT);
  }

  /** The answer to a look-up carries the file's attributes. */
  override async statLatest(name: string): Promise<LiveStat | undefined> {
    return ((await this.recheck(name)) && (await this.statOf(name))) || super.statLatest(name);
  }

  override async lookUp(name: string): Promise<LiveStat | undefined> {
    await this.recheck(name);
    return (await this.statOf(name)) ?? this.refresh().then(() => this.statOf(name));
  }

  override async refreshFile(name: string): Promise<void> {
    await this.lookUp(name);
  }

  /** Where timestamps are fine, the client notices from the folder's own that it has changed, which saves a listing. */
  override async forgetAbsences(): Promise<void> {
    await using itself = this.stat.ctimeMs % 1000 === 0 ? undefined : await this.openItself();
    if (!itself) await this.refresh();
  }

  override async forgetListing(): Promise<void> {
    await using itself = await this.openItself();
    if (itself) await this.fs.dropCache(itself.descriptor);
  }

  override prepareListing(): void {
    this.#listing ??= this.fs.opendir(this.at()).catch(ignore);
  }

  protected override async readNames(): Promise<string[]> {
    const opened = await this.#takeListing();
    if (!opened) return super.readNames();
    // Where the server gives no file types, Node looks up each name, and fails on one that has gone.
    const reading = allowing(GONE, this.fs.readOpened(opened)).finally(
      () => void this.fs.closedir(opened).catch(ignore),
    );
    return (await reading) ?? super.readNames();
  }

  protected override close(): void {
    const listing = this.#takeListing();
    if (!listing) return super.close();
    void listing
      .then((opened) => opened && this.fs.closedir(opened))
      .catch(ignore)
      .finally(() => super.close());
  }

  #takeListing(): Promise<Dir | void> | undefined {
    const listing = this.#listing;
    this.#listing = undefined;
    return listing;
  }
}
