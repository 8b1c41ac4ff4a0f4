import { constants } from 'node:fs';
import type { LiveStat } from '../../share/file-stat.js';
import { childOf } from '../../share/paths.js';
import { allowing, GONE } from '../../support/errno.js';
import type { OpenFile } from './open-file.js';
import { OpenFolder, READING } from './open-folder.js';

/** A name in an open folder. */
export interface Entry {
  folder: Folder;
  name: string;
}

export const pathOf = ({ folder, name }: Entry): string => childOf(folder.path, name);
export const flagsFor = (toWrite = false): number => (toWrite ? READING | constants.O_RDWR : READING);

/**
 * What a filesystem has to do for fresh reads, safe replacement and durability. This class is the driver for a disk of
 * this host, where the kernel's caches are always right. The other drivers extend it.
 */
export class Folder extends OpenFolder {
  readonly isLocal: boolean = true;
  /**
   * What a rename does when its target is open on this host.
   * - `hides`: it first renames the target to a hidden name, and does not undo that if the real rename fails.
   * - `deletes`: it may delete the target and then fail.
   */
  readonly renameOverOpenFile: 'atomic' | 'hides' | 'deletes' = 'atomic';
  /** Whether an open file's content agrees with its stat without a refresh, and a rename needs no preparation. */
  readonly allowsQuick: boolean = true;
  /** Flags with which each write is on disk when it returns, where that saves a request. */
  readonly writeThrough: number = 0;
  /** Whether `sync` covers only the file that it is given, and not the rest of the folder. */
  readonly syncsEachFile: boolean = false;
  /** Whether a file keeps its inode number. Some clients make the numbers up, and make new ones when their cache is emptied. */
  readonly hasStableInodes: boolean = true;

  /** Asks the server about an absolute path, or a name here, that this host has cached. False if it has not answered. */
  recheck?(nameOrPath: string): Promise<boolean>;
  /** Makes this host see a file as the server has it, present or absent. */
  refreshFile?(name: string): Promise<void>;
  /** Makes this host see the folder as the server has it. Gives the listing, if this user may take one. */
  refresh?(): Promise<string[] | undefined>;
  /** Makes this host forget which names it saw as absent. */
  forgetAbsences?(): Promise<unknown>;
  /** Lets other programs on this host read the latest content of a refreshed file. */
  refreshForOthers?(name: string): Promise<unknown>;
  /** Where a listing from the server brings each file's stat along, makes the next listing come from there. */
  forgetListing?(): Promise<void>;
  /** Where opening a listing costs a request, sends that before the change which the next `list` has to show. */
  prepareListing?(): void;
  /** Opens a file so that each read goes to the server. */
  openUncached?(name: string): Promise<OpenFile | undefined>;
  /** Where a server can answer a name with an inode that has lost it. `spare` is a name that it may use. */
  dropCachedInode?(name: string, spare: Entry): Promise<void>;
  /** Where access rights live outside the owner, the mode and the listed attributes. */
  copyHiddenAccess?(from: string, to: string): Promise<void>;

  /** Opens the version that a refreshed name stands for. Gives nothing if there is none. */
  openLatest(name: string, toWrite = false): Promise<OpenFile | undefined> {
    return this.openIfThere(name, flagsFor(toWrite));
  }

  /** Opens a file through this host's caches, and so gets the version that another program would. */
  openCached(name: string): Promise<OpenFile | undefined> {
    return this.openIfThere(name);
  }

  /** The stat of the version that a refreshed name stands for. */
  statLatest(name: string): Promise<LiveStat | undefined> {
    return this.statOf(name);
  }

  /** What the server has at a name, present or absent. */
  async lookUp(name: string): Promise<LiveStat | undefined> {
    await this.refreshFile?.(name);
    return this.statLatest(name);
  }

  /** A listing that no cache has a part in. */
  async listLatest(): Promise<string[]> {
    return (await this.refresh?.()) ?? this.list();
  }

  /** The folder that the server has under a name, whatever this host has cached. */
  async latestSubfolder(name: string): Promise<Folder | undefined> {
    // A failed open costs Node far more than a failed stat.
    if (this.isLocal) return (await this.shared(`stat ${name}`, () => this.statOf(name))) && this.subfolder(name);
    await this.shared(`recheck ${name}`, async () => this.recheck?.(name));
    const cached = await this.subfolder(name);
    if (cached || !this.forgetAbsences) return cached;
    await allowing(GONE, this.forgetAbsences());
    await this.recheck?.(name);
    return this.subfolder(name);
  }

  /** Makes the names here durable. `changed` is a file that has just been given its name. */
  sync(changed?: string): Promise<void>;
  sync(): Promise<void> {
    return this.shared('sync', async () => {
      await using itself = await this.open('.', constants.O_RDONLY);
      // EINVAL: this filesystem has no such call, because its server commits each change of a name itself.
      await allowing(['EINVAL'], itself.sync());
    });
  }
}
