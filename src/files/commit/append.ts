import { hash } from 'node:crypto';
import fs from 'node:fs';
import { isRegular, type LiveStat } from '../../share/file-stat.js';
import { closeQuietly, withDescriptor } from '../../support/close-quietly.js';
import { GONE, ignoring, isErrno, vanished } from '../../support/errno.js';
import { isInGroup } from '../fs/access.js';
import { listAttributes, NFS4_ACL, POSIX_ACL } from '../fs/attributes.js';
import { type Opened, readAt, writeAll } from '../fs/content-io.js';
import { driverOf, refreshAndStat } from '../fs/drivers.js';
import { at, type Entry, type Folder, renameEntry, statAt, statOpen } from '../fs/folder.js';
import type { Phase, Place } from '../io/phases.js';
import type { FinalVerdict } from './evict.js';
import { COMMITTED, EVICTED, isAttemptAt, PARTIAL, UNKNOWN } from './layout.js';
import { hasFields, isPlainName, mayReplace, readJsonLine } from './record-files.js';
import { cannotEvict, latestStaging, listLatest, removeEntry } from './staging.js';

// An append in place. Its staged file holds a header line and the new bytes. Once it is committed, anyone may write
// those bytes at the header's offset, any number of times: a late writer cannot be stopped, but only repeats them.

/** This is a format. */
interface Header {
  name: string;
  inode: string;
  offset: number;
  /** A digest of the bytes just before the offset, which tells a file that has been emptied or rewritten since. */
  before: string;
}

export interface AppendRecord extends Header {
  id: string;
  stat: LiveStat;
  /** Where the new bytes start in the staged file, and their number. */
  start: number;
  bytes: number;
}

/**
 * How a file stands to a record.
 * - `overtaken`: a program that takes no lock has appended first.
 * - `changed`: it is no longer the file that the record was made for.
 */
type Progress = 'unwritten' | 'written' | 'overtaken' | 'changed';

const BYTES_BEFORE = 256;
const MAX_HEADER_BYTES = 4096;
const CHUNK_BYTES = 1 << 20;
const NO_RIGHT_TO_WRITE = ['EACCES', 'EPERM', 'ETXTBSY', 'EBUSY'];

/** Reads the end of a refreshed target. Gives nothing if it cannot be appended to in place. */
export function openForAppend({ folder, name }: Entry): (Opened & { ending: Uint8Array }) | undefined {
  const opened = ignoring([...NO_RIGHT_TO_WRITE, 'EISDIR'], () => driverOf(folder).openLatest(folder, name, true));
  return withDescriptor(opened, (descriptor) => {
    const stat = statOpen(descriptor);
    // Another name may be a backup, which must keep its content.
    if (!isRegular(stat) || stat.nlink > 1) return undefined;
    return { stat, ending: Uint8Array.from(bytesBefore(descriptor, stat.size)) };
  });
}

export function writeHeader(staged: number, name: string, { stat, ending }: Opened & { ending: Uint8Array }): void {
  const header: Header = { name, inode: stat.exactIno, offset: stat.size, before: digestOf(ending) };
  writeAll(staged, Buffer.from(`${JSON.stringify(header)}\n`));
}

/** Whether the owner of a staged file could write the target, so that others may do it on their behalf. */
export function mayAppend(staged: LiveStat, target: Entry & { stat: LiveStat }): boolean {
  const { folder, name, stat } = target;
  if (staged.uid === stat.uid) return true;
  if (!mayReplace(staged.uid, target) || (staged.mode & 0o777) !== (stat.mode & 0o777)) return false;
  // With an ACL, the mode does not tell who may write.
  if (listAttributes(at(folder, name)).some((each) => each === POSIX_ACL || each === NFS4_ACL)) return false;
  const isMember = staged.gid === stat.gid && isInGroup(staged.uid, stat.gid);
  return (stat.mode & (isMember ? 0o020 : 0o002)) !== 0;
}

export function readAppend(staging: Folder, id: string): AppendRecord | undefined {
  const found = readJsonLine({ folder: staging, name: id }, MAX_HEADER_BYTES);
  if (!found || !hasFields(found.value, { name: 'string', inode: 'string', offset: 'number', before: 'string' }))
    return undefined;
  const { name, inode, offset, before } = found.value as Header;
  if (!isPlainName(name) || !isAttemptAt(id, name) || !Number.isSafeInteger(offset) || offset < 0) return undefined;
  return {
    name,
    inode,
    offset,
    before,
    id,
    stat: found.stat,
    start: found.bytes,
    bytes: found.stat.size - found.bytes,
  };
}

/** Writes a committed append into a file, durably, unless it does not belong there. Throws ENOENT if it has been finished. */
export function applyAppend(staging: Folder, record: AppendRecord, target: Entry): Exclude<Progress, 'unwritten'> {
  const driver = driverOf(target.folder);
  let refusal: unknown;
  let descriptor: number | undefined;
  try {
    descriptor = driver.openLatest(target.folder, target.name, true);
  } catch (error) {
    if (isErrno(error, 'ELOOP', 'EISDIR', 'ENXIO')) return 'changed';
    if (!isErrno(error, ...NO_RIGHT_TO_WRITE)) throw error;
    // There may be nothing left to write.
    [refusal, descriptor] = [error, driver.openLatest(target.folder, target.name)];
  }
  if (descriptor === undefined) return 'changed';
  try {
    // The record goes before any later version comes, so finding it now proves that the open file is the right one.
    return withRecord(staging, record, (source) => {
      const stat = statOpen(descriptor);
      const isAllowed = isRegular(stat) && mayAppend(record.stat, { ...target, stat });
      const progress = progressOf(record, source, descriptor);
      if (progress === 'unwritten' && !isAllowed) return 'overtaken';
      if (progress === 'overtaken' || progress === 'changed') return progress;
      if (progress === 'unwritten' && refusal) throw refusal as Error;
      for (let done = 0; progress === 'unwritten' && done < record.bytes; done += CHUNK_BYTES) {
        const chunk = readAt(source, record.start + done, Math.min(CHUNK_BYTES, record.bytes - done));
        writeAll(descriptor, chunk, record.offset + done);
      }
      fs.fsyncSync(descriptor);
      return 'written';
    });
  } finally {
    closeQuietly(descriptor);
  }
}

/** How much of an open file a reader may show while a record stands. Gives nothing if the record is not for this file. */
export function wholeLength(staging: Folder, record: AppendRecord, descriptor: number): number | undefined {
  const progress = withRecord(staging, record, (source) => progressOf(record, source, descriptor));
  return { written: record.offset + record.bytes, unwritten: record.offset, overtaken: undefined, changed: undefined }[
    progress
  ];
}

/** Finishes another writer's committed append. The caller records the verdict, and then erases the attempt. */
export function finishAppend(phase: Phase, { id, place }: { id: string; place: Place }): FinalVerdict {
  const folder = phase.resolve(place);
  const staging = folder && latestStaging(phase, folder)?.staging;
  if (!staging) return 'gone';
  const isThere = driverOf(staging).statLatest(staging, id) !== undefined;
  const record = isThere ? readAppend(staging, id) : undefined;
  const endAs = (suffix: string): void =>
    ignoring(GONE, () => renameEntry({ folder: staging, name: id }, { folder: staging, name: id + suffix }));
  // One that cannot be understood has been planted.
  if (isThere && !record) endAs(EVICTED);
  if (record) {
    const name = findTarget(folder, record);
    const progress = ignoring(GONE, () => applyAppend(staging, record, { folder, name }));
    const isSameInode = statAt(folder, name)?.exactIno === record.inode;
    // On CIFS an unlinked file keeps its name while its frozen writer has it open, so it is renamed first.
    if (progress === 'written') {
      endAs(PARTIAL);
      removeEntry(staging, id + PARTIAL);
    } else if (progress) endAs(progress === 'overtaken' && isSameInode ? EVICTED : UNKNOWN);
  }

  const listing = listLatest(staging);
  if (listing.includes(id + EVICTED)) return 'evicted';
  if (listing.includes(id + UNKNOWN)) {
    // Without these the attempt looks like one that has left no evidence, which is the truth.
    for (const suffix of [COMMITTED, UNKNOWN]) removeEntry(staging, id + suffix);
    return 'gone';
  }
  if (driverOf(staging).statLatest(staging, id)) throw cannotEvict(staging, id);
  return listing.includes(id + COMMITTED) ? 'published' : 'gone';
}

/** A log that has been rotated since gets its append under its new name. */
function findTarget(folder: Folder, { name, inode }: AppendRecord): string {
  if (refreshAndStat(folder, name)?.exactIno === inode) return name;
  return listLatest(folder).find((each) => statAt(folder, each)?.exactIno === inode) ?? name;
}

function withRecord<T>(staging: Folder, { id }: AppendRecord, use: (descriptor: number) => T): T {
  driverOf(staging).recheckName(staging, id);
  const descriptor = driverOf(staging).openLatest(staging, id);
  if (descriptor === undefined) throw vanished(id);
  try {
    return use(descriptor);
  } finally {
    closeQuietly(descriptor);
  }
}

function progressOf(record: AppendRecord, source: number, target: number): Progress {
  const stat = statOpen(target);
  if (!isRegular(stat) || stat.size < record.offset || digestOf(bytesBefore(target, record.offset)) !== record.before)
    return 'changed';
  let isWhole = true;
  for (let done = 0; done < record.bytes; done += CHUNK_BYTES) {
    const length = Math.min(CHUNK_BYTES, record.bytes - done);
    const present = readAt(target, record.offset + done, length);
    if (present.length === 0) return 'unwritten';
    const wanted = readAt(source, record.start + done, length);
    if (present.equals(wanted)) continue;
    // Parts of a write can reach the server out of order, which leaves zeros between them.
    if (present.some((byte, index) => byte !== 0 && byte !== wanted[index])) return 'overtaken';
    isWhole = false;
  }
  return isWhole ? 'written' : 'unwritten';
}

function bytesBefore(descriptor: number, offset: number): Buffer {
  const length = Math.min(offset, BYTES_BEFORE);
  return readAt(descriptor, offset - length, length);
}

const digestOf = (bytes: Uint8Array): string => hash('sha256', bytes, 'base64');
