import { ioTimeoutMs } from '../config/environment.js';
import { Database, type DatabaseOptions } from '../db/database.js';
import { readMounts } from '../files/fs/mounts.js';
import { IoThreadPool } from '../files/io/pool.js';
import { Runtime } from '../runtime/runtime.js';
import { commitsRecords, type ShareRoot } from '../share/marker.js';
import { realPath } from '../share/paths.js';
import { fileError } from '../support/errno.js';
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
  const ioTimeout = Math.min(ioTimeoutMs(), TIMEOUT_MS);
  const io = new IoThreadPool(folder ?? '/', ioTimeout);
  const runtime = database && new Runtime(database, { ioTimeout });
  try {
    const found = folder !== undefined && (await check('marker', async () => [describeShare(await io.findShare())]));
    if (!found) return exitCode;
    const real = realPath(folder);
    const isFit = await check('filesystem', () => checkMount(real, readMounts()));
    const writable = await check('permissions', () => [checkPermissions(real)]);
    await check('inotify', () => [checkInotify(real)]);
    await check('fence', async () => {
      const share = await runtime?.open(real);
      return share && writable && isFit ? [await checkFence(share, real)] : [];
    });
    return exitCode;
  } finally {
    await Promise.all([io.close(), runtime?.close()]);
  }
}

function describeShare(share: ShareRoot): Finding {
  const older = ', with format 1: appends copy their file until you run pathlock upgrade';
  return ok('marker', `the share is ${share.root}${commitsRecords(share) ? '' : older}`);
}
