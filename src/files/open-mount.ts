import { ioTimeoutMs } from '../config/environment.js';
import { Database, type DatabaseOptions } from '../db/database.js';
import { LockManager } from '../locks/lock-manager.js';
import { absoluteFrom } from '../share/paths.js';
import { IoThreadPool } from './io-thread-pool.js';
import { OpenShare } from './open-share.js';

export interface ShareOptions extends DatabaseOptions {
  /** How long a filesystem call may take, in milliseconds, before the mount counts as hung. */
  ioTimeout?: number | undefined;
}

export interface OpenMount {
  share: OpenShare;
  database: Database;
  locks: LockManager;
  close: () => Promise<void>;
}

/** Opens the share that a path lies in, with connections of its own. */
export async function openMount(path: string, options: ShareOptions): Promise<OpenMount> {
  const io = new IoThreadPool(absoluteFrom(process.cwd(), path), ioTimeoutMs(options.ioTimeout));
  try {
    const info = await io.findShare();
    const database = await Database.find(options, info);
    const locks = new LockManager(database);
    await locks.session();
    const share = new OpenShare(info, { io, database, locks });
    const close = async (): Promise<void> => {
      await share.close();
      await Promise.all([database.close(), locks.close()]);
    };
    return { share, database, locks, close };
  } catch (error) {
    await io.close();
    throw error;
  }
}
