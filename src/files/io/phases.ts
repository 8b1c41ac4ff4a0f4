import { assertMounted } from '../../share/find.js';
import { Locator } from '../../share/locate.js';
import { commitsRecords, type Marker, type ShareRoot } from '../../share/marker.js';
import { childOf, splitPath } from '../../share/paths.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { GONE, ignoring, MISSING } from '../../support/errno.js';
import { PathlockError } from '../../support/errors.js';
import { driverOf, isOnNfs, withFilesystem } from '../fs/drivers.js';
import { at, type Folder, openFolder, openSubfolder, statAt, withRealPaths } from '../fs/folder.js';
import { makeFolderLikeParent } from '../fs/make-folder.js';

/** An operation that pauses at each `yield`, so that the others in its batch can catch up with it. */
export type Phased<Result> = Generator<void, Result, void>;

/** What an operation gives, whether or not it pauses on the way. */
export type ResultOf<Returned> = Returned extends Phased<infer Value> ? Value : Returned;

/** Work that a helper has taken on. */
export interface Started<Result> {
  isDone(): boolean;
  /** Waits for the result, which frees the helper. */
  result(): Result;
}

/** Hands an operation to a helper. */
export type Delegate = (operation: unknown, request: unknown) => Started<Outcome>;

/** A folder that the caller has open, or the share-relative path of one. */
export type Place = Folder | string;

/**
 * What the operations of one batch share. Work that they share within a phase comes after everything that any of them
 * did before its last `yield`: a listing sees all their staged files, and a folder's sync covers all their renames.
 */
export class Phase {
  readonly share: ShareRoot;
  readonly #shared = new Map<string, Outcome>();
  readonly #folders = new Map<string, Folder>();
  readonly #cachedFolders = new Map<string, Folder>();
  readonly #opened: Folder[] = [];
  readonly #endings: (() => unknown)[] = [];
  readonly #delegate: Delegate | undefined;
  #marker: Marker | undefined;
  /** False until the share's root has been opened. */
  isKnownOnNfs = false;
  isUntidy = false;

  constructor(share: ShareRoot, delegate?: Delegate) {
    this.share = share;
    this.#delegate = delegate;
  }

  get hasHelpers(): boolean {
    return this.#delegate !== undefined;
  }

  /** Starts an operation on one of the two helpers. An error counts only if the caller asks for the result. */
  beside<Request, Returned>(
    operation: (phase: Phase, request: Request) => Returned,
    request: Request,
  ): Started<ResultOf<Returned>> {
    const started = this.#delegate!(operation, request);
    let outcome: Outcome | undefined;
    const join = (): Outcome => (outcome ??= started.result());
    // A helper may be using this batch's folders, so it has to end before they are closed.
    this.atEnd(join);
    return { isDone: () => started.isDone(), result: () => valueOf(join()) as ResultOf<Returned> };
  }

  atEnd(ending: () => unknown): void {
    this.#endings.push(ending);
  }

  /** Leaves work that nobody has to wait for until the batch has been answered. It must not throw. */
  afterReply(tidy: () => void): void {
    this.isUntidy = true;
    this.atEnd(tidy);
  }

  /** The share may be upgraded while this process runs. */
  get commitsRecords(): boolean {
    this.#root();
    return commitsRecords(this.#marker!);
  }

  get locator(): Locator {
    return this.once('locator', () => (this.#root(), new Locator(this.share, this.isKnownOnNfs)));
  }

  /** Opens a share-relative folder from the share's root, following no symlink. It is closed with the batch. */
  folder(relative: string): Folder | undefined {
    return this.#walk(relative, this.#folders, (parent, name) =>
      this.openLatestSubfolder(parent, name, { isExpected: true }),
    );
  }

  /**
   * Like `folder`, but as this host has the path cached, which saves a request for each of its parts. Gives nothing except
   * on NFS. The caller has to check the path before anything comes of its work.
   */
  cachedFolder(relative: string): Folder | undefined {
    this.#root();
    if (!this.isKnownOnNfs) return undefined;
    return this.#walk(relative, this.#cachedFolders, (parent, name) =>
      this.closeLater(openSubfolder(parent, name, { isExpected: true })),
    );
  }

  #walk(
    relative: string,
    known: Map<string, Folder>,
    open: (parent: Folder, name: string) => Folder | undefined,
  ): Folder | undefined {
    if (relative === '') return this.#root();
    if (known.has(relative)) return known.get(relative);
    const [above, name] = splitPath(relative);
    const parent = this.#walk(above, known, open);
    const opened = parent && open(parent, name);
    if (!opened) return undefined;
    this.locator.refuseInnerShare(opened.path);
    const folder = withFilesystem(opened);
    known.set(relative, folder);
    return folder;
  }

  /** Like `folder`, but makes whatever is missing, durably. */
  makeFolder(relative: string): Folder {
    const existing = this.folder(relative);
    if (existing) return existing;
    const [above, name] = splitPath(relative);
    const parent = this.makeFolder(above);
    ignoring(['EEXIST', 'ENOENT'], () => makeFolderLikeParent(parent, name));
    driverOf(parent).syncFolder(parent, undefined);
    const made = this.folder(relative);
    if (made) return made;
    const path = childOf(parent.path, name);
    if (statAt(parent, name)) {
      const hint = 'Put a folder there. Below the folders that a rule names, a symbolic link is not followed.';
      throw new PathlockError('CANNOT_OPEN', `${path} is not a folder`, { hint, path });
    }
    throw new PathlockError('CONFLICT', `${path} was moved away as soon as it was made`, { hint: 'Try again.', path });
  }

  resolve(place: Place): Folder | undefined {
    return typeof place === 'string' ? this.folder(place) : place;
  }

  /** The folder that the server has under a name, whatever this host has cached. It is closed with the batch. */
  openLatestSubfolder(parent: Folder, name: string, { isExpected = false } = {}): Folder | undefined {
    const driver = driverOf(parent);
    const open = (): Folder | undefined => (
      driver.recheckName(parent, name),
      openSubfolder(parent, name, { isExpected })
    );
    const cached = open();
    if (cached) return this.closeLater(cached);
    ignoring(GONE, () => driver.forgetAbsences(parent));
    return this.closeLater(open());
  }

  closeLater<Opened extends Folder | undefined>(folder: Opened): Opened {
    if (folder) this.#opened.push(folder);
    return folder;
  }

  /** One refresh serves all the operations of a phase. */
  refresh(folder: Folder): string[] | undefined {
    return this.once(`refresh ${folder.id}`, () => driverOf(folder).refreshFolder(folder));
  }

  /** Makes the changes of earlier phases durable. `changed` is a file that has just been given its name. */
  sync(folder: Folder, changed: string | undefined): void {
    const driver = driverOf(folder);
    const shared = driver.syncsEachFile ? `${folder.id}/${changed}` : folder.id;
    this.once(`sync ${shared}`, () => driver.syncFolder(folder, changed));
  }

  once<T>(name: string, work: () => T): T {
    let outcome = this.#shared.get(name);
    if (!outcome) {
      try {
        outcome = { value: work() };
      } catch (error) {
        outcome = { error };
      }
      this.#shared.set(name, outcome);
    }
    return valueOf(outcome) as T;
  }

  next(): void {
    this.#shared.clear();
  }

  /** Nothing stays open between batches, so an idle process does not keep a mount busy. */
  end(): void {
    for (const ending of this.#endings) ending();
    for (const { descriptor } of this.#opened) closeQuietly(descriptor);
  }

  /** The marker is checked through the open folder, so no later step can reach a bare mount point. */
  #root(): Folder {
    const known = this.#folders.get('');
    if (known) return known;
    const { root } = this.share;
    const opened = this.closeLater(ignoring([...MISSING, 'ENOTCONN', 'EIO'], () => openFolder(root, root, 'unknown')));
    this.#marker = assertMounted(this.share, opened ? at(opened) : root);
    const folder = withFilesystem(opened ?? this.closeLater(openFolder(root, root, 'unknown')));
    this.#folders.set('', folder);
    this.isKnownOnNfs = isOnNfs(folder);
    return folder;
  }
}

export type Outcome = { value: unknown } | { error: unknown };

function valueOf(outcome: Outcome): unknown {
  if ('error' in outcome) throw outcome.error;
  return outcome.value;
}

/** The caller ends the phase. `onStep` is called whenever an operation pauses or ends. */
export function runInPhases(phase: Phase, operations: ((phase: Phase) => unknown)[], onStep: () => unknown): Outcome[] {
  const outcomes = new Array<Outcome>(operations.length);
  let running: [number, Phased<unknown>][] = [];
  const advance = (index: number, work: () => unknown): void => {
    try {
      const value = work();
      if (!isPhased(value)) return void (outcomes[index] = { value });
      const result = value.next();
      if (result.done) outcomes[index] = { value: result.value };
      else running.push([index, value]);
    } catch (error) {
      outcomes[index] = { error: withRealPaths(error) };
    } finally {
      onStep();
    }
  };
  operations.forEach((operation, index) => advance(index, () => operation(phase)));
  while (running.length > 0) {
    phase.next();
    const paused = running;
    running = [];
    for (const [index, operation] of paused) advance(index, () => operation);
  }
  return outcomes;
}

function isPhased(value: unknown): value is Phased<unknown> {
  return typeof value === 'object' && value !== null && Symbol.iterator in value && 'throw' in value;
}
