import type { LiveStat } from '../../share/file-stat.js';
import type { Folder } from './folder.js';

/** Runs `Driver.refreshFolder`, or gives the result of a run that several operations share. */
export type SharedRefresh = () => string[] | undefined;

export interface OpenListing {
  /** Gives nothing if the folder has to be listed in the usual way instead. */
  read(): string[] | undefined;
  close(): void;
}

/** What one kind of filesystem needs for fresh reads, safe replacement and durability. */
export interface Driver {
  /**
   * What a rename does when its target is open on this host.
   * - `atomic`: nothing special.
   * - `hides`: it first renames the target to a hidden name, and does not undo that if the real rename fails.
   * - `deletes`: it may delete the target and then fail.
   */
  readonly renameOverOpenFile: 'atomic' | 'hides' | 'deletes';

  /** Makes this host see a folder as the server has it. Gives the listing, if it took one. */
  refreshFolder(folder: Folder): string[] | undefined;
  /** Makes this host forget which names it saw as absent from a folder. */
  forgetAbsences(folder: Folder): void;
  /** Asks the server about a name that this host has cached, where a refresh of its folder would not. */
  recheckName(folder: Folder, name: string): void;
  /** Makes this host see a file as the server has it, present or absent. */
  refreshFile(folder: Folder, name: string, refresh: SharedRefresh): void;

  /** Present where a listing from the server brings each file's stat along. Makes the next listing come from there. */
  forgetListing?(folder: Folder): void;
  /** Present where it pays to open a subfolder for listing before the changes that the listing has to show. */
  openListing?(folder: Folder, name: string): OpenListing | undefined;

  /** Opens the version that a refreshed name stands for. Gives nothing if there is none. */
  openLatest(folder: Folder, name: string, toWrite?: boolean): number | undefined;
  /** Opens a file through this host's caches, and so gets the version that another program would. */
  openCached(folder: Folder, name: string): number | undefined;
  /** Present where a file can be opened so that each read goes to the server, and `recheckName` renews its stat. */
  openUncached?(folder: Folder, name: string): number | undefined;
  statLatest(folder: Folder, name: string): LiveStat | undefined;
  /** Whether `refreshFile` renews the stat too, so that a plain one will do just after it. */
  readonly refreshRenewsStat?: true;
  /** Lets other programs on this host read the latest content of a refreshed file. */
  refreshForOthers(folder: Folder, name: string): void;
  /** Present where a server can answer a name with an inode that has lost it. `spare` is a path that it may use. */
  dropCachedInode?(folder: Folder, name: string, spare: string): void;

  /** Makes the names in a folder durable. `changed` is a file there that has just been given its name. */
  syncFolder(folder: Folder, changed: string | undefined): void;
  /** Whether that call covers only `changed`, and not the rest of the folder. */
  readonly syncsEachFile?: true;
  /** Present where access rights live outside the owner, the mode and the listed attributes. */
  copyHiddenAccess?(from: string, to: string): void;
}
