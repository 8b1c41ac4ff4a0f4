import { randomBytes, randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { foldName, hashKey, type Key } from '../../share/key.js';
import { isRunning } from '../../support/command/process-tree.js';
import { ignoring } from '../../support/errno.js';

// The staging layout is a format: hosts of different versions must find and evict each other's files. Each name in a
// folder's `.pathlock-stage` starts with the id of an attempt, `<key>.<unique>`.
export const STAGING_FOLDER = '.pathlock-stage';
/** Beside the staging folder. It has the files that rules have lately removed or replaced, each named by its attempt. */
export const RETIRED_FOLDER = '.pathlock-retired';

/** The ending of a retired folder that is being deleted. */
export const DOOMED = '.doomed';

/** The ending of a file that has been put back for a person to look at. It is on the junk list. */
export const RECOVERED = '.recovered~';

/** The staged file, once it can no longer be published. The id alone names it until then. */
export const EVICTED = '.evicted';
/** Followed by the staged file's inode and size. It stays until the outcome of a rule's commit is on record. */
export const RECEIPT = '.receipt-';
/** A folder where the target waits while it is replaced, if a rename could delete it. */
export const ASIDE = '.aside';
/** A second name for the version that the attempt read. */
export const BASE = '.base';
/** A second name for the version that the attempt publishes. */
export const NEXT = '.next';
/** Says that the `.base` of a quick attempt is its own content, and so newer than the version that it read. */
export const ROLLED = '.rolled';
/** Starts the suffix of a copy that is being made for one of those, where links are not possible. */
export const PARTIAL = '.partial';
/** Says that the attempt may still be about to call rename, and so to hide the target. */
export const TOMBSTONE = '.tomb';
/** A folder where a file waits while it is archived or deleted. */
export const DETACHED = '.taken';
/** Exists before the staged file of an append, or of a commit's first member. Whoever removes it aborts the attempt. */
export const PENDING = '.pending';
/** What that has been renamed to, once the attempt has to be finished and no longer evicted. */
export const COMMITTED = '.committed';
/** Says where the first member of this attempt's commit is. */
export const MEMBER = '.member';
/** The staged file of a committed append whose target has been emptied or replaced, perhaps before it was written. */
export const UNKNOWN = '.unknown';
/** The ending of the id of a quick attempt, which renames without a `.base`. It needs share format 3. */
export const QUICK = '-q';
/** A link that exists for a moment. Left behind, it counts as an attempt of its own. */
export const SPARE = '-spare';
/** The start of a name that belongs to no attempt: a file on its way to another volume. */
export const TRANSFER = 'transfer.';

/** What an attempt does to its target. */
export type Purpose = 'replace' | 'append' | 'member' | 'remove';

/** It is in the id, since a listing may show an attempt's staged file and miss its other names. */
export const ID_ENDINGS: Record<Purpose, string> = { replace: '', append: '-a', member: '-m', remove: '-r' };

export function purposeOf(id: string): Purpose {
  return (['append', 'member', 'remove'] as const).find((purpose) => id.endsWith(ID_ENDINGS[purpose])) ?? 'replace';
}

/** Whether an attempt can be committed, and then finished by anyone. */
export const isRecord = (id: string): boolean => purposeOf(id) === 'append' || purposeOf(id) === 'member';

/** A file as its staging folder knows it. */
export interface FileId {
  key: Key;
  name: string;
}

/** Where an attempt was made. Plans store this. */
export interface AttemptPlace {
  id: string;
  /** The target's share-relative path. */
  relative: string;
  folderIno: string;
}

export interface StagingName {
  name: string;
  id: string;
  suffix: string;
}

const UNFINISHED = ['', EVICTED, ASIDE, PENDING, COMMITTED, MEMBER, UNKNOWN];
const NAME = /^([0-9a-f]{16}\.[\w-]+)(\.[\w-]+)?$/;

export function parseNames(listing: string[]): StagingName[] {
  return listing.flatMap((name) => {
    const [, id, suffix = ''] = NAME.exec(name) ?? [];
    return id === undefined ? [] : { name, id, suffix };
  });
}

/** The names in a staging folder that concern one file. A key changes when a folder is renamed, so the tag counts too. */
export function namesOf(listing: string[], { key, name }: FileId): StagingName[] {
  const tag = `.${tagOf(name)}_`;
  return parseNames(listing.filter((listed) => listed.startsWith(key) || listed.startsWith(tag, key.length)));
}

/** The attempts that have yet to be evicted, or whose outcome has yet to be recorded. */
export function unfinishedAttempts(names: StagingName[]): string[] {
  const unfinished = names.filter(({ suffix }) => UNFINISHED.includes(suffix) || suffix.startsWith(RECEIPT));
  return [...new Set(unfinished.map(({ id }) => id))];
}

/** The unique part is `<name tag>_<host tag>_<pid>_<random>`, which nobody can guess. An earlier release's is only random. */
export function newAttemptId({ key, name }: FileId): string {
  return `${key}.${tagOf(name)}_${hostTag()}_${process.pid}_${randomUUID().slice(-17).replace('-', '')}`;
}

export function keyOfAttempt(id: string): Key {
  return id.slice(0, id.indexOf('.'));
}

/** Whether an attempt is at a file of this name. */
export function isAttemptAt(id: string, name: string): boolean {
  return id.startsWith(`${tagOf(name)}_`, id.indexOf('.') + 1);
}

/** Equal for attempts at one file, in one staging folder. */
export function fileTagOf(id: string): string {
  return id.slice(id.indexOf('.') + 1).split('_')[0]!;
}

/** Only a process on the attempt's own host can know this. */
export function hasWriterExited(id: string): boolean {
  const [, host, pid] = id.split('_');
  return host === hostTag() && !isRunning(Number(pid));
}

const tagOf = (name: string): string => hashKey(foldName(name));

let ownHostTag: string | undefined;

/** Equal for processes that see the same pids. */
function hostTag(): string {
  const boot = (): string | undefined =>
    ignoring(['ENOENT', 'EACCES'], () => fs.readFileSync('/proc/sys/kernel/random/boot_id').toString());
  return (ownHostTag ??= hashKey(`${boot() ?? randomBytes(8).toString('hex')}${fs.readlinkSync('/proc/self/ns/pid')}`));
}
