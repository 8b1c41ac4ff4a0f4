import fs from 'node:fs';
import type { FileFacts } from '../../share/file-facts.js';
import { filesystemOf } from '../../share/filesystem.js';
import { refreshFile, refreshNow } from '../../share/refresh.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { syncFolder } from '../../support/sync-folder.js';
import { bringBack, checkHomecoming } from './bring-back.js';
import { erase, evict, type Eviction } from './eviction.js';
import type { Step } from './lockstep.js';
import { look } from './look.js';
import { type Attempt, folderOf } from './names.js';
import { publish, sealForIntent, writeAll } from './publish.js';
import { freshFacts, readStart } from './reading.js';
import { discard, stage } from './stage.js';
import { sweep } from './sweep.js';
import { deliver, makeTakingFolder, settleTaking, take, takeMarker } from './take.js';

const COPY_BUFFER_BYTES = 1 << 20;

/** The calls of updates, reads and rules. Each runs synchronously, on a thread of that share's own. */
export const operations = {
  locate: (step: Step, given: string): string => step.locator.locate(given).relative,
  locateAll: ({ locator }: Step, given: string): string =>
    given
      .split('\0')
      .map((path) => locator.locate(path).relative)
      .join('\0'),
  probe: (step: Step): void => (step.assertMounted(), void filesystemOf(step.share.root)),
  look,
  stage,
  sealForIntent,
  publish,
  makeTakingFolder,
  take,
  settleTaking,
  takeMarker,
  deliver,
  checkHomecoming,
  bringBack,
  discard: (_: Step, staged: Parameters<typeof discard>[0]): void => discard(staged),
  erase: (_: Step, attempt: Attempt): void => erase(attempt),
  close: (_: Step, descriptor: number): void => closeQuietly(descriptor),
  sweep,
  syncFolder: (_: Step, folder: string): void => syncFolder(folder),
  refreshFolder: (step: Step, folder: string): void => (step.assertMounted(), void refreshNow(folder)),

  namesStartingWith(step: Step, { folder, prefix }: { folder: string; prefix: string }): string[] {
    return step.once(`list ${folder}`, () => fs.readdirSync(folder)).filter((name) => name.startsWith(prefix));
  },

  evict(step: Step, attempt: Attempt): Eviction {
    step.assertMounted();
    return fs.existsSync(folderOf(attempt.target)) ? evict(step, attempt) : 'gone';
  },

  freshFacts(step: Step, file: string): FileFacts | undefined {
    step.assertMounted();
    if (!fs.existsSync(folderOf(file))) return undefined;
    refreshFile(file);
    return freshFacts(file, filesystemOf(folderOf(file)).cached);
  },

  read: (_: Step, { descriptor, size }: { descriptor: number; size: number }): Uint8Array =>
    readStart(descriptor, size),

  readInto: (
    _: Step,
    { descriptor, position, into }: { descriptor: number; position: number; into: Uint8Array },
  ): number => fs.readSync(descriptor, into, 0, into.length, position),

  write: (_: Step, { descriptor, bytes }: { descriptor: number; bytes: Uint8Array }): void =>
    writeAll(descriptor, bytes),

  /** Appends up to `length` bytes of one file to another, and gives their number. */
  copy(
    _: Step,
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
