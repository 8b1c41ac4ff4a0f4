import { Database, type DatabaseOptions } from '../db/database.js';
import { readMounts } from '../files/fs/mounts.js';
import { IoThreadPool } from '../files/io/pool.js';
import { Runtime } from '../runtime/runtime.js';
import { commitsRecords, type ShareRoot } from '../share/marker.js';
import { childOf } from '../share/paths.js';
import { fileError } from '../support/errno.js';
import { exitCodes, hasCode, PathlockError } from '../support/errors.js';
import { checkDatabase } from './database-checks.js';
import { checkFence } from './fence-check.js';
import { fail, type Finding, ok } from './finding.js';
import { checkInotify, checkMount, checkPermissions } from './host-checks.js';

/**
 * Checks the database and the share of a folder. Resolves to the exit code of the first failure, or 0. With `mayBeOutside`,
 * a folder that is in no share is no fault.
 */
export async function examine(
  folder: string,
  options: DatabaseOptions & { ioTimeout: number; mayBeOutside: boolean },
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
      const error = fileError('BAD_CONFIG', 'check', folder, thrown);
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
  const { ioTimeout, mayBeOutside } = options;
  const io = new IoThreadPool(folder, ioTimeout);
  const runtime = database && new Runtime(database, { ioTimeout });
  try {
    let [real, relative] = ['', ''];
    await check('marker', async () => {
      const share = await io.findShare().catch((error: unknown) => {
        if (!mayBeOutside || !hasCode(error, 'NOT_A_SHARE') || error.path !== folder) throw error;
      });
      if (!share) return [];
      relative = await io.call('locate', folder);
      real = childOf(share.root, relative);
      return [describeShare(share)];
    });
    if (!real) return exitCode;
    const isFit = await check('filesystem', () => checkMount(real, readMounts()));
    const writable = await check('permissions', async () => [await checkPermissions(io, real, relative)]);
    await check('inotify', async () => [await checkInotify(io, relative)]);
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
