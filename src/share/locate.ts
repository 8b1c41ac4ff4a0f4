import fs from 'node:fs';
import path from 'node:path';
import { fileError, ignoring, MISSING } from '../support/errno.js';
import { invalidArgument, PathlockError } from '../support/errors.js';
import { now } from '../support/time.js';
import { nestedShares } from './find.js';
import { hasMarker, type ShareRoot } from './marker.js';
import { childOf, realPath, relativeTo } from './paths.js';
import { isInSnapshot } from './snapshots.js';

const NESTING_RECHECK_MS = 1000;
/** On NFS each look is a request, and the kernel would trust its last answer for about as long. */
const NFS_NESTING_RECHECK_MS = 30_000;

/** Resolves paths to their one name within a share. It remembers folders, so one serves for one moment only. */
export class Locator {
  static #plainFolders = { since: 0, paths: new Set<string>() };
  readonly #share: ShareRoot;
  readonly #recheckMs: number;
  readonly #folders = new Map<string, string>();

  constructor(share: ShareRoot, isOnNfs = false) {
    this.#share = share;
    this.#recheckMs = isOnNfs ? NFS_NESTING_RECHECK_MS : NESTING_RECHECK_MS;
  }

  /** The share-relative real path. */
  locate(absolute: string): string {
    const cut = absolute.lastIndexOf('/');
    const name = absolute.slice(cut + 1);
    let real = /^\.{0,2}$/.test(name)
      ? realPath(absolute)
      : childOf(this.#realFolder(absolute.slice(0, cut) || '/'), name);
    let stats = statIfThere(real);
    if (stats?.isSymbolicLink()) stats = statIfThere((real = realPath(real)));
    if (!stats && real.includes('\ufffd')) {
      throw new PathlockError('CANNOT_OPEN', `${real} stands for a name that is not UTF-8`, {
        hint: 'Rename the file, for instance with convmv.',
        path: absolute,
      });
    }

    const { root } = this.#share;
    const relative = relativeTo(root, real);
    if (relative === undefined) {
      throw new PathlockError('NOT_A_SHARE', `${real} is outside the share ${root}`, {
        hint: 'Use a path inside the share. A symbolic link counts as the path that it points to.',
        path: absolute,
      });
    }
    if (relative !== '') this.refuseInnerShare(real.slice(0, real.lastIndexOf('/')));
    return relative;
  }

  #realFolder(folder: string): string {
    let real = this.#folders.get(folder);
    if (real === undefined) this.#folders.set(folder, (real = realPath(folder)));
    return real;
  }

  /** `folder` is a real path. */
  refuseInnerShare(folder: string): void {
    const { root } = this.#share;
    if (folder.length <= root.length) return;
    if (now() - Locator.#plainFolders.since > this.#recheckMs)
      Locator.#plainFolders = { since: now(), paths: new Set() };
    if (Locator.#plainFolders.paths.has(folder)) return;
    if (!isInSnapshot(folder.slice(root.length)) && hasMarker(folder)) throw nestedShares(folder, root);
    this.refuseInnerShare(path.dirname(folder));
    Locator.#plainFolders.paths.add(folder);
  }
}

function statIfThere(file: string): fs.Stats | undefined {
  try {
    return ignoring(MISSING, () => fs.lstatSync(file, { throwIfNoEntry: false }));
  } catch (error) {
    throw fileError('CANNOT_OPEN', 'reach', file, error);
  }
}

/** Our marker, staging folders and refresh files all have names that start like this. */
export function refuseOwnFiles(relative: string): void {
  if (!/(^|\/)\.pathlock(-|\/|$)/i.test(relative)) return;
  throw invalidArgument(
    `${relative} is one of pathlock's own files`,
    'Choose a name that does not start with .pathlock.',
  );
}
