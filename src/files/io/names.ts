import { randomBytes } from 'node:crypto';
import type { Key } from '../../share/key.js';
import { childOf } from '../../share/paths.js';

// The staging layout is a format: hosts of different versions must find and evict each other's files.
//
//   .pathlock-stage/<key>.<unique>           a staged file
//   .pathlock-stage/<key>.<unique>.evicted   the same, once it can no longer be published
//   .pathlock-stage/<key>.<unique>.aside/    on CIFS, where the target waits while it is being replaced
//   .pathlock-stage/<key>.<unique>.taken/    where a file waits while it is being archived or deleted
//   .pathlock-stage/<key>.<unique>-spare     on FUSE, a passing link to the target; left behind, it counts as a staged file
export const STAGING_FOLDER = '.pathlock-stage';
export const EVICTED = '.evicted';
export const ASIDE = '.aside';
export const TAKEN = '.taken';
export const SPARE = '-spare';

/** One try at changing one file. */
export interface Attempt {
  /** The file's real path. */
  target: string;
  /** `<key>.<unique>` */
  id: string;
}

export function folderOf(file: string): string {
  return file.slice(0, file.lastIndexOf('/')) || '/';
}

export function stagingFolder(target: string): string {
  return childOf(folderOf(target), STAGING_FOLDER);
}

export function stagedPath({ target, id }: Attempt, suffix = ''): string {
  return `${stagingFolder(target)}/${id}${suffix}`;
}

export function asideFile(attempt: Attempt): string {
  return stagedPath(attempt, ASIDE) + attempt.target.slice(attempt.target.lastIndexOf('/'));
}

let uniquePrefix: string | undefined;
let attempts = 0;

export function newAttemptId(key: Key): string {
  return `${key}.${(uniquePrefix ??= randomBytes(10).toString('hex'))}${(attempts++).toString(36)}`;
}

export function keyOfAttempt(id: string): Key {
  return id.slice(0, id.indexOf('.'));
}
