import fs from 'node:fs';
import { statIfThere } from '../../share/locate.js';
import { childOf } from '../../share/paths.js';
import { GONE, ignoring } from '../../support/errno.js';
import { attemptsIn } from './eviction.js';
import type { Phase } from './phases.js';
import { TAKEN } from './names.js';
import { removeIfEmpty } from './staging-folder.js';

/** Removes a staging folder if it is empty. Otherwise gives the attempts in it that have long been silent. */
export function sweep(_: Phase, { staging, staleMs }: { staging: string; staleMs: number }): string[] {
  if (!statIfThere(staging)?.isDirectory()) return [];
  const listing = ignoring(GONE, () => fs.readdirSync(staging)) ?? [];
  // Never on the off chance: GlusterFS takes a rename for failed if its folder goes in the same instant.
  if (listing.length === 0) removeIfEmpty(staging);
  // A wrong clock makes this early or late, and never unsafe.
  const isStale = (name: string): boolean =>
    Date.now() - (statIfThere(childOf(staging, name))?.mtimeMs ?? Infinity) > staleMs;
  const stale = listing.filter((name) => /^[0-9a-f]{16}\./.test(name) && isStale(name));
  for (const name of stale) if (name.endsWith(TAKEN)) removeIfEmpty(childOf(staging, name));
  return attemptsIn(stale, '');
}
