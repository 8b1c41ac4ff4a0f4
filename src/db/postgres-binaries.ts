import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { ignoring } from '../support/errno.js';
import { PathlockError } from '../support/errors.js';

export const OLDEST_POSTGRES = 14;

/** Folders whose entries hold one version each: Debian's, the PGDG RPMs' and Homebrew's. */
const INSTALL_ROOTS = ['/usr/lib/postgresql', '/usr', '/opt/homebrew/opt', '/usr/local/opt'];

/**
 * The folder with the system's `postgres` and `initdb`: the first on PATH, or else the newest installed.
 * A data directory opens only with the `major` version that made it.
 */
export function findPostgresBinaries(major?: number): string {
  const chosen = process.env.PATHLOCK_POSTGRES_BIN;
  const folders = chosen ? [chosen] : [...(process.env.PATH ?? '').split(path.delimiter), ...installedFolders()];
  const found = folders.find((folder) => {
    if (!path.isAbsolute(folder) || !['postgres', 'initdb'].every((name) => fs.existsSync(path.join(folder, name))))
      return false;
    const version = majorVersion(folder);
    return major === undefined ? version >= OLDEST_POSTGRES : version === major;
  });
  if (found) return found;
  const install =
    process.platform === 'darwin'
      ? `brew install postgresql@${major ?? 17}`
      : fs.existsSync('/etc/debian_version')
        ? `sudo apt-get install postgresql${major ? `-${major}` : ''}`
        : `conda install -c conda-forge postgresql${major ? `=${major}` : ''}`;
  const wanted = major ?? `${OLDEST_POSTGRES} or later`;
  throw new PathlockError('BAD_CONFIG', `the private server needs PostgreSQL ${wanted}, which is not installed`, {
    hint: `Install it with: ${install}`,
  });
}

function installedFolders(): string[] {
  return INSTALL_ROOTS.flatMap((root) =>
    (ignoring(['ENOENT', 'EACCES'], () => fs.readdirSync(root)) ?? [])
      .filter((name) => /^(\d+$|pgsql-|postgresql)/.test(name))
      .sort((a, b) => b.localeCompare(a, 'en', { numeric: true }))
      .map((name) => path.join(root, name, 'bin')),
  );
}

function majorVersion(folder: string): number {
  return Number(/\d+/.exec(execFileSync(path.join(folder, 'postgres'), ['--version'], { encoding: 'utf8' }))?.[0]);
}
