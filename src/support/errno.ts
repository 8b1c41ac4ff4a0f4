import { constants } from 'node:os';
import { getSystemErrorMap } from 'node:util';
import { type ErrorCode, messageOf, PathlockError } from './errors.js';

// Where two names share a number, the first is the usual one.
const NAMES = new Map(
  Object.entries(constants.errno)
    .map(([name, number]) => [number, name] as const)
    .reverse(),
);
// The kernel's own ENOTSUPP, which NFSv3 lets out. Node has no name for it.
NAMES.set(524, 'ENOTSUP');

/** The name of a system error, such as `ENOENT`. Node 20 has no `code` for ESTALE or EDQUOT, so go by number. */
export function errnoOf(error: unknown): string | undefined {
  if (!(error instanceof Error) || !('errno' in error) || typeof error.errno !== 'number') return undefined;
  return NAMES.get(-error.errno);
}

/** The system error that an error is, or has among its causes. */
export function rootErrno(error: unknown): string | undefined {
  return errnoOf(error) ?? (error instanceof PathlockError ? rootErrno(error.cause) : undefined);
}

export function isErrno(error: unknown, ...names: string[]): boolean {
  return names.includes(errnoOf(error) ?? '');
}

/** How a name that is no longer there shows: ESTALE is a network client's word for it. */
export const GONE = ['ENOENT', 'ESTALE'];

/** Also covers a path that runs through a file. */
export const MISSING = [...GONE, 'ENOTDIR'];
/** How a change of owner or mode is refused, by permissions or by the filesystem. */
export const MAY_NOT = ['EPERM', 'EINVAL', 'ENOTSUP', 'EACCES'];
/** How a change is refused to a user who may only read, or on a read-only mount. */
export const READ_ONLY = ['EACCES', 'EPERM', 'EROFS'];
/** How a link is refused, by permissions or by the filesystem. */
export const NO_HARD_LINKS = ['EPERM', 'ENOTSUP', 'EOPNOTSUPP', 'ENOSYS', 'EMLINK'];

/** Runs a system call, and gives `undefined` for the listed errors. */
export function ignoring<T>(names: string[], call: () => T): T | undefined {
  try {
    return call();
  } catch (error) {
    if (isErrno(error, ...names)) return undefined;
    throw error;
  }
}

/** The same for a call that is under way. */
export function allowing<T>(names: string[], call: Promise<T>): Promise<T | undefined> {
  return call.catch((error: unknown) => (isErrno(error, ...names) ? undefined : Promise.reject(error)));
}

/** Resolves to false for the listed errors. */
export function succeeds(names: string[], call: Promise<unknown>): Promise<boolean> {
  return call.then(
    () => true,
    (error: unknown) => (isErrno(error, ...names) ? false : Promise.reject(error)),
  );
}

const cures: Record<string, string> = {
  EACCES: 'Give this user access to the file and write access to its folder.',
  EPERM: 'Give this user access to the file and write access to its folder.',
  EDQUOT: 'Free some space or raise the quota, then try again.',
  ENOSPC: 'Free some space on the filesystem, then try again.',
  EFBIG: 'The file would pass the size limit of this filesystem or process.',
  EROFS: 'Mount the share read-write.',
  ENOENT: 'Check the path, and create its folder first.',
  ENOTDIR: 'Check the path: a part of it is a file, not a folder.',
  ELOOP: 'Mend the symbolic link that points at itself.',
  ENAMETOOLONG: 'Use a shorter name.',
  EMFILE: 'Raise the limit on open files (ulimit -n).',
  ENOTSUP: 'The filesystem or its server does not support a call that this needs.',
  EXDEV: 'Keep both paths on one filesystem.',
};

const readingCures: Record<string, string> = {
  EACCES: "Give this user read access to it, for instance through the file's group.",
  ENOENT: 'Check the path.',
};

/** Turns a failed system call into "cannot <verb> <path>: <reason>", with a cure. Other errors pass through. */
export function fileError(code: ErrorCode, verb: string, path: string, cause: unknown): unknown {
  const name = errnoOf(cause);
  if (name === undefined) return cause;
  const reason = getSystemErrorMap().get((cause as { errno: number }).errno)?.[1] ?? messageOf(cause);
  const hint =
    (verb === 'read' ? readingCures[name] : undefined) ??
    cures[name] ??
    'Check the mount and the file server, then try again.';
  return new PathlockError(code, `cannot ${verb} ${path}: ${reason} (${name})`, { hint, path, cause });
}

/** The error that a call would have given. */
export function systemError(code: keyof typeof constants.errno, message: string): Error {
  return Object.assign(new Error(message), { errno: -constants.errno[code], code });
}

export const vanished = (name: string): Error => systemError('ENOENT', `${name} has gone or changed`);
