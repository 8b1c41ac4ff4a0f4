import fs from 'node:fs';
import { ioTimeoutMs } from '../config/environment.js';
import { Database, type DatabaseOptions } from '../db/database.js';
import { IoThreadPool } from '../files/io-thread-pool.js';
import { OpenShare } from '../files/open-share.js';
import { LockManager } from '../locks/lock-manager.js';
import { realPath } from '../share/paths.js';
import { fileError, ignoring } from '../support/errno.js';
import { exitCodes, PathlockError } from '../support/errors.js';
import { checkDatabase } from './database-checks.js';
import { checkFence } from './fence-check.js';
import { fail, type Finding, ok } from './finding.js';
import { checkInotify, checkMount, checkPermissions } from './host-checks.js';

const TIMEOUT_MS = 10_000;

/** Checks the database and, if a folder is given, its share. Resolves to the exit code of the first failure, or 0. */
export async function examine(
  folder: string | undefined,
  options: DatabaseOptions,
  tell: (finding: Finding) => void,
): Promise<number> {
  let exitCode = 0;
  const note = (finding: Finding, code: number = exitCodes.BAD_CONFIG): void => {
    if (finding.level === 'fail') exitCode ||= code;
    tell(finding);
  };
  /** Resolves to whether it passed. */
  const check = async (name: string, work: () => Promise<Finding[]> | Finding[]): Promise<boolean> => {
    try {
      const findings = await work();
      findings.forEach((finding) => note(finding));
      return findings.every(({ level }) => level !== 'fail');
    } catch (thrown) {
      const error = fileError('BAD_CONFIG', 'check', folder ?? '', thrown);
      if (!(error instanceof PathlockError)) throw error;
      note(fail(name, error.message, error.hint), exitCodes[error.code]);
      return false;
    }
  };

  let database: Database | undefined;
  await check('database', async () => {
    const found = await Database.find(options);
    await found.session();
    return checkDatabase((database = found));
  });
  const io = new IoThreadPool(folder ?? '/', Math.min(ioTimeoutMs(), TIMEOUT_MS));
  const locks = database && new LockManager(database);
  try {
    const found =
      folder !== undefined &&
      (await check('marker', async () => [ok('marker', `the share is ${(await io.findShare()).root}`)]));
    if (!found) return exitCode;
    const info = await io.findShare();
    const real = realPath(folder);
    await check('filesystem', () =>
      checkMount(real, ignoring(['ENOENT'], () => fs.readFileSync('/proc/self/mounts').toString()) ?? ''),
    );
    const writable = await check('permissions', () => [checkPermissions(real)]);
    await check('inotify', () => [checkInotify(real)]);
    await check('fence', async () => {
      if (!database || !locks) return [];
      await database.assertBound(info);
      const share = new OpenShare(info, { io, database, locks });
      return writable ? [await checkFence(share, real).finally(() => share.sweeper.finish())] : [];
    });
    return exitCode;
  } finally {
    await Promise.all([io.close(), locks?.close(), database?.close()]);
  }
}
