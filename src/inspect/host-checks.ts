import fs from 'node:fs';
import { faultsOf, mountAt } from '../files/fs/mounts.js';
import type { ShareTree } from '../files/fs/tree.js';
import { listEntries } from '../files/lookups.js';
import { childOf } from '../share/paths.js';
import { errnoOf, ignoring } from '../support/errno.js';
import { hasCode } from '../support/errors.js';
import { fail, type Finding, ok, warn } from './finding.js';

const PROVEN = /^(ext4|nfs4?|cifs|smb3|fuse\.glusterfs)$/;
const LOCAL = /^(xfs|btrfs|zfs|f2fs|tmpfs|overlay)$/;
const FOLDERS_COUNTED = 20_000;

const RISKY_OPTIONS: { types: RegExp; option: RegExp; level: Finding['level']; why: string; cure: string }[] = [
  { types: /./, option: /^ro$/, level: 'fail', why: 'nothing can be written', cure: 'Mount it rw.' },
  {
    types: /^nfs/,
    option: /^soft(err)?$/,
    level: 'warn',
    why: 'an update that times out is reported with an unknown outcome',
    cure: 'Mount it hard.',
  },
  {
    types: /^(ext4|btrfs)/,
    option: /^(nobarrier|barrier=0)$/,
    level: 'warn',
    why: 'a sync may not survive a power cut',
    cure: 'Mount it with barriers.',
  },
];

/** `mounts` is the text of proc_mounts(5). */
export function checkMount(root: string, mounts: string): Finding[] {
  const mount = mountAt(root, mounts);
  if (!mount)
    return [warn('filesystem', 'cannot tell its type', 'pathlock will take every precaution, and be slower for it.')];

  const { source, mountPoint, type, options } = mount;
  const text = `${type}, from ${source}, mounted at ${mountPoint}`;
  const risky = options.flatMap((what) =>
    RISKY_OPTIONS.filter((risk) => risk.types.test(type) && risk.option.test(what)).map((risk) => ({ ...risk, what })),
  );
  const refused = faultsOf(mount).map((fault) => ({ ...fault, level: 'fail' as const }));
  const risks = [...risky, ...refused].map(({ level, what, why, cure }) => ({
    check: 'mount options',
    level,
    text: `${what}: ${why}`,
    cure,
  }));
  return [
    PROVEN.test(type) || LOCAL.test(type)
      ? ok('filesystem', text)
      : warn(
          'filesystem',
          `${text}: not one that pathlock has been tested on`,
          'It needs an atomic rename and an exclusive create; object stores have neither.',
        ),
    ...(risks.length > 0 ? risks : [ok('mount options', 'none that are risky')]),
  ];
}

/** `relative` is the same folder within its share. */
export async function checkPermissions(tree: ShareTree, folder: string, relative: string): Promise<Finding> {
  const mode = await modeIfWritable(tree, relative).catch((error: unknown) => errnoOf(error) ?? Promise.reject(error));
  if (mode === 'ENOENT') return fail('permissions', `${folder} is not a folder`, 'Give a folder that exists.');
  if (typeof mode === 'string')
    return fail(
      'permissions',
      `this user cannot list and write ${folder} (${mode})`,
      'An update replaces its file, so it needs write access to the folder.',
    );
  return mode & 0o1000
    ? warn(
        'permissions',
        `${folder} is sticky, so users cannot replace each other's files`,
        'Use chmod -t, and a common group.',
      )
    : ok('permissions', `this user can write ${folder}`);
}

async function modeIfWritable(tree: ShareTree, relative: string): Promise<number | 'ENOENT'> {
  using folder = await tree.folder(relative);
  await folder?.fs.access(folder.at(), fs.constants.R_OK | fs.constants.W_OK | fs.constants.X_OK);
  return folder?.stat.mode ?? 'ENOENT';
}

/** An agent needs a watch for each folder. */
export async function checkInotify(tree: ShareTree, relative: string): Promise<Finding> {
  const limit = Number(
    ignoring(['ENOENT'], () => fs.readFileSync('/proc/sys/fs/inotify/max_user_watches').toString()) ?? Infinity,
  );
  const folders = [relative];
  for (const parent of folders) {
    if (folders.length >= FOLDERS_COUNTED) break;
    const entries = await listEntries(tree, parent).catch((error: unknown) => {
      if (hasCode(error, 'SHARE_HUNG')) throw error;
    });
    for (const entry of entries ?? [])
      if (entry.isDirectory() && !entry.name.startsWith('.')) folders.push(childOf(parent, entry.name));
  }
  const text = `${folders.length}${folders.length >= FOLDERS_COUNTED ? ' or more' : ''} folders, and a limit of ${limit} watches`;
  return folders.length < limit / 2
    ? ok('inotify', text)
    : warn('inotify', text, 'Raise fs.inotify.max_user_watches, or local changes will wait for a scan.');
}
