import fs from 'node:fs';
import type { FileStat } from '../../share/file-stat.js';
import { filesystemOf } from '../../share/filesystem.js';
import { refreshFile, refreshNow } from '../../share/refresh.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { syncFolder } from '../../support/sync-folder.js';
import { bringBack, checkRestore } from './bring-back.js';
import { erase, evict, type Eviction } from './eviction.js';
import type { Phase } from './phases.js';
import { openLatest } from './open-latest.js';
import { type Attempt, folderOf } from './names.js';
import { publish, sealForIntent, writeAll } from './publish.js';
import { statLatest, readStart } from './reading.js';
import { discard, stage } from './stage.js';
import { sweep } from './sweep.js';
import { deliver, prepareDetach, finishDetach, take, detachReadyMarker } from './detach.js';

const COPY_BUFFER_BYTES = 1 << 20;

/** The calls of updates, reads and rules. Each runs synchronously, on a thread of that share's own. */
export const operations = {
  locate: (phase: Phase, given: string): string => phase.locator.locate(given).relative,
  locateAll: ({ locator }: Phase, given: string): string =>
    given
      .split('\0')
      .map((path) => locator.locate(path).relative)
      .join('\0'),
  probe: (phase: Phase): void => (phase.assertMounted(), void filesystemOf(phase.share.root)),
  openLatest,
  stage,
  sealForIntent,
  publish,
  prepareDetach,
  take,
  finishDetach,
  detachReadyMarker,
  deliver,
  checkRestore,
  bringBack,
  discard: (_: Phase, staged: Parameters<typeof discard>[0]): void => discard(staged),
  erase: (_: Phase, attempt: Attempt): void => erase(attempt),
  close: (_: Phase, descriptor: number): void => closeQuietly(descriptor),
  sweep,
  syncFolder: (_: Phase, folder: string): void => syncFolder(folder),
  refreshFolder: (phase: Phase, folder: string): void => (phase.assertMounted(), void refreshNow(folder)),

  namesStartingWith(phase: Phase, { folder, prefix }: { folder: string; prefix: string }): string[] {
    return phase.once(`list ${folder}`, () => fs.readdirSync(folder)).filter((name) => name.startsWith(prefix));
  },

  evict(phase: Phase, attempt: Attempt): Eviction {
    phase.assertMounted();
    return fs.existsSync(folderOf(attempt.target)) ? evict(phase, attempt) : 'gone';
  },

  statLatest(phase: Phase, file: string): FileStat | undefined {
    phase.assertMounted();
    if (!fs.existsSync(folderOf(file))) return undefined;
    refreshFile(file);
    return statLatest(file, filesystemOf(folderOf(file)).cached);
  },

  read: (_: Phase, { descriptor, size }: { descriptor: number; size: number }): Uint8Array =>
    readStart(descriptor, size),

  readInto: (
    _: Phase,
    { descriptor, position, into }: { descriptor: number; position: number; into: Uint8Array },
  ): number => fs.readSync(descriptor, into, 0, into.length, position),

  write: (_: Phase, { descriptor, bytes }: { descriptor: number; bytes: Uint8Array }): void =>
    writeAll(descriptor, bytes),

  /** Appends up to `length` bytes of one file to another, and gives their number. */
  copy(
    _: Phase,
    { from, to, position, length }: { from: number; to: number; position: number; length: number },
  ): number {
    const buffer = Buffer.allocUnsafeSlow(COPY_BUFFER_BYTES);
    let copied = 0;
    for (let count = 1; count > 0 && copied < length; copied += count) {
      count = fs.readSync(from, buffer, 0, Math.min(buffer.length, length - copied), position + copied);
      writeAll(to, buffer.subarray(0, count));
    }
    return copied;
  },
};

export type Operations = typeof operations;
