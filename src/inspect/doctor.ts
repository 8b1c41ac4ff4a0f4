import { Database, type DatabaseOptions } from '../db/database.js';
import { LimitedFs } from '../files/fs/limits.js';
import { ShareTree } from '../files/fs/tree.js';
import { Runtime } from '../runtime/runtime.js';
import { FORMAT, refuseFirstFormat, type ShareRoot } from '../share/marker.js';
import { childOf } from '../share/paths.js';
import { fileError } from '../support/errno.js';
import { exitCodes, hasCode, PathlockError } from '../support/errors.js';
import { checkDatabase } from './database-checks.js';
import { checkFence } from './fence-check.js';
import { fail, type Finding, ok, warn } from './finding.js';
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
  const calls = new LimitedFs(folder, ioTimeout);
  let tree = undefined as ShareTree | void;
  const runtime = database && new Runtime(database, { ioTimeout });
  try {
    let [real, relative] = ['', ''];
    await check('marker', async () => {
      tree = await ShareTree.find(calls).catch((error: unknown) => {
        if (!mayBeOutside || !hasCode(error, 'NOT_A_SHARE') || error.path !== folder) throw error;
      });
      if (!tree) return [];
      refuseFirstFormat(tree.info);
      relative = await tree.locate(folder);
      real = childOf(tree.info.root, relative);
      return [describeShare(tree.info)];
    });
    if (!real) return exitCode;
    const isFit = await check('filesystem', async () => checkMount(real, await calls.blocking.readMounts()));
    const writable = await check('permissions', async () => [await checkPermissions(tree!, real, relative)]);
    await check('inotify', async () => [await checkInotify(tree!, relative)]);
    await check('fence', async () => {
      const share = await runtime?.open(real);
      return share && writable && isFit ? [await checkFence(share, real)] : [];
    });
    return exitCode;
  } finally {
    await Promise.all([(tree ?? calls).close(), runtime?.close()]);
  }
}

function describeShare(share: ShareRoot): Finding {
  const cure = `If no upgrade is running, run: pathlock upgrade ${share.root}`;
  if (share.isUpgrading) return warn('marker', `the upgrade of ${share.root} has begun, and has not ended`, cure);
  const older = ', with format 2: updates are slower until you run pathlock upgrade';
  return ok('marker', `the share is ${share.root}${share.format === FORMAT ? '' : older}`);
}
