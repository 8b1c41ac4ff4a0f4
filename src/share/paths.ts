import type { BigIntStats } from 'node:fs';
import path from 'node:path';
import { allowing, fileError, MISSING } from '../support/errno.js';
import { invalidArgument, PathlockError } from '../support/errors.js';

const MAX_SYMLINKS = 40;

/** The calls that finding a share takes. They are part of `Fs`, which puts a deadline on them. */
export interface PathCalls {
  /** Resolves to nothing where the name is absent. */
  stat(path: string): Promise<BigIntStats | undefined>;
  realpath(path: string): Promise<string>;
  readlink(path: string): Promise<string>;
  open(path: string, flags: number, mode?: number): Promise<number>;
  fstat(descriptor: number): Promise<BigIntStats>;
  read(descriptor: number, into: Uint8Array, position: number): Promise<number>;
  /** `unsynced` is how many bytes the call may have to flush. */
  close(descriptor: number, unsynced?: number): Promise<void>;
}

/** Joins without tidying: `link/..` means what the kernel says it does, not what the text suggests. */
export function absoluteFrom(base: string, given: string): string {
  if (typeof given !== 'string' || given === '' || given.includes('\0')) {
    throw invalidArgument(`${JSON.stringify(given)} is not a path`, 'Give the path of a file in the share.');
  }
  return given.startsWith('/') ? given : childOf(base, given);
}

export function childOf(folder: string, name: string): string {
  if (name === '') return folder;
  return folder === '' || folder === '/' ? folder + name : `${folder}/${name}`;
}

/** A share-relative path as its folder and its name. */
export function splitPath(relative: string): [folder: string, name: string] {
  const cut = relative.lastIndexOf('/');
  return [relative.slice(0, Math.max(cut, 0)), relative.slice(cut + 1)];
}

/** `inner` relative to `outer`, if it is at or below it. Both are plain paths, absolute or share-relative. */
export function relativeTo(outer: string, inner: string): string | undefined {
  if (inner === outer) return '';
  const prefix = outer === '' || outer === '/' ? outer : `${outer}/`;
  return inner.startsWith(prefix) ? inner.slice(prefix.length) : undefined;
}

export function missingFolder(file: string, folder: string): PathlockError {
  return new PathlockError('CANNOT_OPEN', `cannot use ${file}: there is no folder ${folder}`, {
    hint: 'Check the path, or create the folder first.',
    path: file,
  });
}

/** Like realpath(3), for a path whose end, or a symlink's target, may not exist yet. */
export function realPath(fs: PathCalls, absolute: string): Promise<string> {
  const resolve = async (given: string, symlinksLeft: number): Promise<string> => {
    const real = await allowing(symlinksLeft > 0 ? MISSING : [], fs.realpath(given));
    if (real !== undefined) return real;
    const folder = await resolve(path.dirname(given), symlinksLeft);
    const child = path.join(folder, path.basename(given));
    const target = await allowing([...MISSING, 'EINVAL'], fs.readlink(child));
    return target === undefined ? child : resolve(absoluteFrom(folder, target), symlinksLeft - 1);
  };
  return resolve(absolute, MAX_SYMLINKS).catch((error: unknown) => {
    throw fileError('CANNOT_OPEN', 'resolve', absolute, error);
  });
}

/**
 * What an absolute path resolves to if it has no symlinks in it. Locking that first and checking afterwards resolves
 * most paths once, where checking before as well would do it twice.
 */
export function likelyRelative(root: string, given: string): string | undefined {
  if (!/\/\.|\/\/|\/$/.test(given)) return relativeTo(root, given);
  return /\/\.\.(\/|$)/.test(given) ? undefined : relativeTo(root, path.resolve(given));
}

/** The one file of our own that is committed like a user's. Only agents do that. */
export const STAMP_FILE = '.pathlock-state/stamp';

/** Our marker, staging folders and refresh files all have names that start like this. */
export function refuseOwnFiles(relative: string): void {
  if (!/(^|\/)\.pathlock(-|\/|$)/i.test(relative)) return;
  throw invalidArgument(
    `${relative} is one of pathlock's own files`,
    'Choose a name that does not start with .pathlock.',
  );
}

/** Whether one of two plain paths is at or below the other. */
export function areNested(one: string, other: string): boolean {
  return (relativeTo(one, other) ?? relativeTo(other, one)) !== undefined;
}
