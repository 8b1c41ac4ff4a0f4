import { leaseMs } from '../../config/environment.js';
import { findAddress } from '../../db/address.js';
import { Database, wrongDatabase } from '../../db/database.js';
import { Runtime } from '../../runtime/runtime.js';
import { createShare, existingShare, rebindShare } from '../../share/init.js';
import { absoluteFrom, realPath } from '../../share/paths.js';
import { PathlockError } from '../../support/errors.js';
import type { DatabaseFlags } from '../options.js';
import { say } from '../output.js';
import { createPrivateServer } from './db.js';

export async function init(dir: string, flags: DatabaseFlags & { rebind?: boolean }): Promise<void> {
  const folder = realPath(absoluteFrom(process.cwd(), dir));
  const existing = existingShare(folder);
  if (flags.rebind && !existing) {
    throw new PathlockError('NOT_A_SHARE', `${folder} is not a share, or is not mounted`, {
      hint: 'Mount it, or leave out --rebind to make a new share.',
      path: folder,
    });
  }
  const address = await findAddress(flags);
  const keeps = flags.rebind ? undefined : existing;
  // A share that is bound already cannot belong to a server that has yet to be made.
  if (address.privateServer && !keeps) await createPrivateServer(address.privateServer);
  const database = new Database(address, leaseMs(), keeps);
  const databaseId = await database.id().finally(() => database.close());

  const share = keeps ?? (existing ? rebindShare(existing, databaseId) : createShare(folder, databaseId));
  if (share.databaseId !== databaseId) throw wrongDatabase(address.label, share.root);
  // This notes the folder as the share's own, so that a copy made from now on is the one that is refused.
  await (await Runtime.forPath(share.root, flags)).runtime.close();
  await say(`${share.root} ${keeps ? 'is already' : 'is now'} a share, locked through ${address.label}`);
}
