import fs from 'node:fs';
import path from 'node:path';
import { fileError, ignoring, MISSING } from '../support/errno.js';
import { invalidArgument, PathlockError } from '../support/errors.js';

const MAX_SYMLINKS = 40;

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
export function realPath(absolute: string): string {
  try {
    return resolve(absolute, MAX_SYMLINKS);
  } catch (error) {
    throw fileError('CANNOT_OPEN', 'resolve', absolute, error);
  }
}

function resolve(absolute: string, symlinksLeft: number): string {
  const real = ignoring(symlinksLeft > 0 ? MISSING : [], () => fs.realpathSync.native(absolute));
  if (real !== undefined) return real;
  const folder = resolve(path.dirname(absolute), symlinksLeft);
  const child = path.join(folder, path.basename(absolute));
  const target = ignoring([...MISSING, 'EINVAL'], () => fs.readlinkSync(child));
  return target === undefined ? child : resolve(absoluteFrom(folder, target), symlinksLeft - 1);
}

/** Whether one of two plain paths is at or below the other. */
export function areNested(one: string, other: string): boolean {
  return (relativeTo(one, other) ?? relativeTo(other, one)) !== undefined;
}
