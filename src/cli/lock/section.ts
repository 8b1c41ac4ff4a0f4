import fs from 'node:fs';
import { HELD_VARIABLE } from '../../locks/nesting.js';
import { ignore } from '../../support/async.js';
import { liveProcesses, variableOf } from '../../support/command/process-tree.js';
import { ignoring } from '../../support/errno.js';
import { loadFcntl, ownerOf } from './descriptor.js';
import { titleOf } from './keeper-title.js';

/**
 * Puts this process under the locks of the descriptors that it has inherited, so that its writes are fenced by them. It has
 * to come before any lock is taken. `pathlock lock 9` cannot change its shell's environment, so the keeper puts the
 * variable in that of its guard, and the open file names the keeper.
 */
export async function joinLockedSections(): Promise<void> {
  const isFile = (number: number): boolean =>
    /^\/(?!proc\/|dev\/(?!shm\/))/.test(ignoring(['ENOENT'], () => fs.readlinkSync(`/proc/self/fd/${number}`)) ?? '');
  const descriptors = (ignoring(['ENOENT'], () => fs.readdirSync('/proc/self/fd')) ?? []).map(Number);
  const files = descriptors.filter((number) => number > 2 && isFile(number));
  // Where the C library cannot be called, no descriptor can have been locked either.
  const fcntl = files.length > 0 && (await loadFcntl().catch(ignore));
  const keepers = fcntl ? files.map((number) => ownerOf(fcntl, number)).filter(titleOf) : [];
  if (keepers.length === 0) return;
  const guards = liveProcesses().filter(({ parent }) => keepers.includes(parent));
  const held = [...guards.map(({ pid }) => variableOf(pid, HELD_VARIABLE)), process.env[HELD_VARIABLE]];
  process.env[HELD_VARIABLE] = held.filter(Boolean).join();
}
