import { findDatabaseSetting } from '../../config/database-setting.js';
import { leaseMs } from '../../config/environment.js';
import { findAddress } from '../../db/address.js';
import { Database, wrongDatabase } from '../../db/database.js';
import system from '../../files/fs/system.cjs';
import { findDatabaseUsers } from '../../runtime/database-in-use.js';
import { Runtime } from '../../runtime/runtime.js';
import { findShare } from '../../share/find.js';
import { changeMarker, createShare, existingShare } from '../../share/init.js';
import type { ShareRoot } from '../../share/marker.js';
import { absoluteFrom, realPath } from '../../share/paths.js';
import { invalidArgument, PathlockError } from '../../support/errors.js';
import type { DatabaseFlags } from '../options.js';
import { say } from '../output.js';
import { createPrivateServer } from './db.js';

export async function init(dir: string, flags: DatabaseFlags & { rebind?: boolean }): Promise<void> {
  const folder = await realPath(system.blocking, absoluteFrom(process.cwd(), dir));
  const existing = await existingShare(system.blocking, folder);
  if (flags.rebind && !existing) {
    throw new PathlockError('NOT_A_SHARE', `${folder} is not a share, or is not mounted`, {
      hint: 'Mount it, or leave out --rebind to make a new share.',
      path: folder,
    });
  }
  // The PG* variables may be meant for another program.
  if (flags.rebind && (await findDatabaseSetting(flags))?.url === undefined) {
    throw invalidArgument(
      '--rebind needs the new database, and none is named',
      'Name it with --database. If it is only that a variable is missing here, as under cron or sudo, do not rebind.',
    );
  }
  const address = await findAddress(flags);
  const keeps = flags.rebind ? undefined : existing;
  // A share that is bound already cannot belong to a server that has yet to be made.
  if (address.privateServer && !keeps) await createPrivateServer(address.privateServer);
  const database = new Database(address, leaseMs(), keeps);
  const databaseId = await database.id().finally(() => database.close());

  if (existing && existing.databaseId !== databaseId && flags.rebind) await refuseWhileInUse(existing, flags);
  if (!existing) createShare(folder, databaseId);
  else if (!keeps) changeMarker(existing, { databaseId });
  const share = await findShare(system.blocking, folder);
  if (share.databaseId !== databaseId) throw wrongDatabase(address, share.root);
  // This notes the folder as the share's own, so that a copy made from now on is the one that is refused.
  await (await Runtime.forPath(share.root, flags)).runtime.close();
  await say(`${share.root} ${keeps ? 'is already' : 'is now'} a share, locked through ${address.label}`);
}

async function refuseWhileInUse(share: ShareRoot, flags: DatabaseFlags): Promise<void> {
  const users = await findDatabaseUsers(share, flags);
  if (users.length === 0) return;
  throw new PathlockError(
    'WRONG_DATABASE',
    `the present database of ${share.root} is in use, by ${users.slice(0, 5).join(', ')}`,
    {
      hint: 'Two databases would both grant a lock. Stop pathlock on every host, and then rebind.',
      path: share.root,
    },
  );
}
