import fs from 'node:fs';
import { isSameContent, isUnchanged } from '../../share/file-stat.js';
import { closeQuietly } from '../../support/close-quietly.js';
import { now } from '../../support/time.js';
import { writeAll } from '../fs/content-io.js';
import { driverOf } from '../fs/drivers.js';
import { statAt } from '../fs/folder.js';
import type { Phase, Phased } from '../io/phases.js';
import { isFolderInPlace } from './last-look.js';
import type { Staged } from './steps.js';

/** Writes the last bytes, syncs and closes. The descriptor is closed whatever happens. */
export function* seal(_: Phase, { staged: { descriptor }, tail }: { staged: Staged; tail: Uint8Array }): Phased<void> {
  if (descriptor === undefined) return;
  try {
    writeAll(descriptor, tail);
    // With all of a batch written first, the first sync commits the journal for the rest.
    yield;
    fs.fsyncSync(descriptor);
  } catch (error) {
    closeQuietly(descriptor);
    throw error;
  }
  fs.closeSync(descriptor);
}

export interface HelpedSeal {
  /** Waits for the seal, and throws its error. */
  assertSealed(): void;
  /**
   * Gives the check to run just before the rename. If that gives false, `assertSealed` tells whether the seal failed.
   */
  beginLastLook(): () => boolean;
}

/** Has one helper seal a staged file, unless it has no `tail` left, and the other check the path of its folder. */
export function sealWithHelpers(phase: Phase, staged: Staged, tail: Uint8Array | undefined): HelpedSeal {
  const { folder, name, base } = staged;
  const sealing = tail && phase.beside(seal, { staged, tail });
  const checking = phase.beside(isFolderInPlace, staged);
  const haveSucceeded = (): boolean => {
    try {
      sealing?.result();
      return checking.result();
    } catch {
      return false;
    }
  };
  const mayRename = (lookedAt: number): boolean => {
    if (!sealing || sealing.isDone()) return haveSucceeded();
    const readyAt = now();
    // Our own link has changed the target's ctime, so a second look has to compare with this.
    const linked = statAt(folder, name);
    if (!haveSucceeded()) return false;
    if (now() - readyAt <= readyAt - lookedAt) return true;
    // The sync has taken longer than the steps beside it, so what they saw is too old to count.
    if (!isFolderInPlace(phase, staged) || !isUnchanged(linked, driverOf(folder).statLatest(folder, name)))
      return false;
    return base && linked ? isSameContent(base, linked) && base.mode === linked.mode : base === linked;
  };
  return { assertSealed: () => sealing?.result(), beginLastLook: () => mayRename.bind(undefined, now()) };
}
