import { hash } from 'node:crypto';
import { isRegular, type LiveStat } from '../../share/file-stat.js';
import { allowing, GONE, isErrno, vanished } from '../../support/errno.js';
import { Content } from '../content.js';
import { type Entry, type Folder, pathOf } from '../fs/folder.js';
import { CHUNK_BYTES, type OpenFile } from '../fs/open-file.js';
import { mayAppend, mayBePlanted } from './append-checks.js';
import type { FinalVerdict } from './evict.js';
import { COMMITTED, EVICTED, isAttemptAt, PARTIAL, UNKNOWN } from './layout.js';
import { hasFields, isPlainName, readJsonLine } from './record-files.js';
import { cannotEvict, latestStaging, removeEntry } from './staging.js';

// An append in place. Its staged file holds a header line and the new bytes. Once it is committed, anyone may write
// those bytes at the header's offset, any number of times: a late writer cannot be stopped, but only repeats them.

/** This is a format. */
interface Header {
  name: string;
  inode: string;
  /** Where this is still its folder's number, `inode` means what it meant to the writer. An earlier release left it out. */
  folderIno?: string | undefined;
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
 * - `changed`: it is not the file that the record was made for, or has a part of the new bytes and then others.
 */
type Progress = 'unwritten' | 'written' | 'overtaken' | 'changed';

interface OpenTarget {
  folder: Folder;
  file: OpenFile;
  stat: LiveStat;
}

const BYTES_BEFORE = 256;
/** Two programs' lines may well start alike, but not for this long. */
const TELLING_BYTES = 512;
const MAX_HEADER_BYTES = 4096;
/** The names under which clients keep a file that has been deleted while it was open. */
const DELETED = /^\.(nfs|fuse_hidden)[0-9a-f]+$/;
const NO_RIGHT_TO_WRITE = ['EACCES', 'EPERM', 'ETXTBSY', 'EBUSY'];

/** Reads the end of a refreshed target. Gives nothing if it cannot be appended to in place. */
export async function openForAppend(target: Entry): Promise<Content | undefined> {
  await using file = await allowing([...NO_RIGHT_TO_WRITE, 'EISDIR'], target.folder.openLatest(target.name, true));
  const stat = await file?.stat();
  if (!file || !stat || !isRegular(stat) || (await mayBePlanted(target, stat))) return undefined;
  return new Content(pathOf(target), stat, { ending: await bytesBefore(file, stat.size) });
}

export async function writeHeader(staged: OpenFile, { folder, name }: Entry, base: Content): Promise<void> {
  const before = digestOf(await base.tail(BYTES_BEFORE));
  const header: Header = {
    name,
    inode: base.stat.exactIno,
    folderIno: folder.stat.exactIno,
    offset: base.stat.size,
    before,
  };
  await staged.write(Buffer.from(`${JSON.stringify(header)}\n`));
}

export async function readAppend(staging: Folder, id: string): Promise<AppendRecord | undefined> {
  const found = await readJsonLine({ folder: staging, name: id }, MAX_HEADER_BYTES);
  if (!found || !hasFields(found.value, { name: 'string', inode: 'string', offset: 'number', before: 'string' }))
    return undefined;
  const { name, inode, folderIno, offset, before } = found.value as Header;
  if (!isPlainName(name) || !isAttemptAt(id, name) || !Number.isSafeInteger(offset) || offset < 0) return undefined;
  const { stat, bytes: start } = found;
  return { name, inode, folderIno, offset, before, id, stat, start, bytes: stat.size - start };
}

/**
 * Writes a committed append into a file, durably, unless it does not belong there. Gives `deleted` if the file has left
 * its folder meanwhile: whatever took it may have read it before or after. Throws ENOENT if it has been finished.
 */
export async function applyAppend(
  staging: Folder,
  record: AppendRecord,
  target: Entry,
): Promise<Exclude<Progress, 'unwritten'> | 'deleted'> {
  let refusal: Error | undefined;
  await using file = await target.folder.openLatest(target.name, true).catch((error: unknown) => {
    if (isErrno(error, 'ELOOP', 'EISDIR', 'ENXIO')) return undefined;
    if (!isErrno(error, ...NO_RIGHT_TO_WRITE)) throw error;
    // There may be nothing left to write.
    refusal = error as Error;
    return target.folder.openLatest(target.name);
  });
  if (!file) return 'changed';
  // The record goes before any later version comes, so finding it now proves that the open file is the right one.
  await using source = await openRecord(staging, record);
  const stat = await file.stat();
  const progress = await progressOf(record, source, { folder: target.folder, file, stat });
  if (progress === 'overtaken' || progress === 'changed') return progress;
  if (progress === 'unwritten' && !(await mayAppend(record.stat, target, stat))) return 'overtaken';
  if (progress === 'unwritten' && stat.exactIno !== record.inode && (await mayBePlanted(target, stat)))
    return 'changed';
  if (progress === 'unwritten' && refusal) throw refusal;
  for (let done = 0; progress === 'unwritten' && done < record.bytes; done += CHUNK_BYTES)
    await file.write(
      await source.read(record.start + done, Math.min(CHUNK_BYTES, record.bytes - done)),
      record.offset + done,
    );
  await file.sync(record.bytes);
  return progress === 'unwritten' && (await hasLeft(target, file, stat)) ? 'deleted' : 'written';
}

async function hasLeft(target: Entry, file: OpenFile, { exactIno }: LiveStat): Promise<boolean> {
  // Where a name can be answered with its previous inode, only the open file itself can be believed.
  if (target.folder.dropCachedInode) return !(await allowing(GONE, file.stat()))?.nlink;
  return target.folder.hasStableInodes && (await presentName(target, exactIno)) === undefined;
}

/** How much of an open file a reader may show while a record stands. Gives nothing if the record is not for this file. */
export async function wholeLength(
  staging: Folder,
  record: AppendRecord,
  target: OpenTarget,
): Promise<number | undefined> {
  await using source = await openRecord(staging, record);
  const progress = await progressOf(record, source, target);
  return progress === 'written' ? record.offset + record.bytes : progress === 'unwritten' ? record.offset : undefined;
}

/** Finishes another writer's committed append. The caller records the verdict, and then erases the attempt. */
export async function finishAppend(folder: Folder, id: string): Promise<FinalVerdict> {
  using found = await latestStaging(folder);
  if (!found) return 'gone';
  const { staging } = found;
  const isThere = (await staging.statLatest(id)) !== undefined;
  const record = isThere ? await readAppend(staging, id) : undefined;
  const endAs = (suffix: string): Promise<void> => allowing(GONE, staging.rename(id, id + suffix));
  // One that cannot be understood has been planted.
  if (isThere && !record) await endAs(EVICTED);
  if (record) {
    const name = (await presentName({ folder, name: record.name }, record.inode)) ?? record.name;
    const progress = await allowing(GONE, applyAppend(staging, record, { folder, name }));
    const isSameInode = (await folder.statOf(name))?.exactIno === record.inode;
    // On CIFS an unlinked file keeps its name while its frozen writer has it open, so it is renamed first.
    if (progress === 'written') await endAs(PARTIAL).then(() => removeEntry(staging, id + PARTIAL));
    else if (progress) await endAs(progress === 'overtaken' && isSameInode ? EVICTED : UNKNOWN);
  }

  const listing = await staging.listLatest();
  if (listing.includes(id + EVICTED)) return 'evicted';
  if (listing.includes(id + UNKNOWN)) {
    // Without these the attempt looks like one that has left no evidence, which is the truth.
    for (const suffix of [COMMITTED, UNKNOWN]) await removeEntry(staging, id + suffix);
    return 'gone';
  }
  if (await staging.statLatest(id)) throw cannotEvict(staging, id);
  return listing.includes(id + COMMITTED) ? 'published' : 'gone';
}

/** A log that has been rotated since gets its append under its new name. */
async function presentName({ folder, name }: Entry, inode: string): Promise<string | undefined> {
  if ((await folder.lookUp(name))?.exactIno === inode) return name;
  for (const each of await folder.listLatest())
    if (!DELETED.test(each) && (await folder.statOf(each))?.exactIno === inode) return each;
  return undefined;
}

async function openRecord(staging: Folder, { id }: AppendRecord): Promise<OpenFile> {
  await staging.recheck?.(id);
  return (await staging.openLatest(id)) ?? Promise.reject(vanished(id));
}

async function progressOf(
  record: AppendRecord,
  source: OpenFile,
  { folder, file, stat }: OpenTarget,
): Promise<Progress> {
  if (!isRegular(stat) || stat.size < record.offset) return 'changed';
  if (digestOf(await bytesBefore(file, record.offset)) !== record.before) return 'changed';
  // The next log may start just like the one that has been rotated away, which may have had the new bytes.
  const isAnother =
    folder.hasStableInodes && record.folderIno === folder.stat.exactIno && record.inode !== stat.exactIno;
  let isWhole = true;
  for (let done = 0; done < record.bytes; done += CHUNK_BYTES) {
    const length = Math.min(CHUNK_BYTES, record.bytes - done);
    const present = await file.read(record.offset + done, length);
    if (present.length === 0) return isAnother && done === 0 ? 'changed' : 'unwritten';
    const wanted = await source.read(record.start + done, length);
    if (present.equals(wanted)) continue;
    // Parts of a write can reach the server out of order, which leaves zeros between them.
    const foreign = present.findIndex((byte, index) => byte !== 0 && byte !== wanted[index]);
    // If a whole line of ours has arrived, to call the append undone would have that line added a second time.
    if (foreign >= 0)
      return done + foreign >= TELLING_BYTES || present.subarray(0, foreign).includes('\n') ? 'changed' : 'overtaken';
    isWhole = false;
  }
  return isWhole ? 'written' : 'unwritten';
}

function bytesBefore(file: OpenFile, offset: number): Promise<Buffer> {
  const length = Math.min(offset, BYTES_BEFORE);
  return file.read(offset - length, length);
}

const digestOf = (bytes: Uint8Array): string => hash('sha256', bytes, 'base64');
