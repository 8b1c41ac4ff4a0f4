import { ioTimeoutMs } from '../config/environment.js';
import { Database, type DatabaseOptions } from '../db/database.js';
import { LockManager } from '../locks/lock-manager.js';
import { absoluteFrom } from '../share/paths.js';
import { Disk } from './disk.js';
import { Mount } from './mount.js';

export interface ShareOptions extends DatabaseOptions {
  /** How long a filesystem call may take, in milliseconds, before the mount counts as hung. */
  ioTimeout?: number | undefined;
}

export interface OpenMount {
  mount: Mount;
  database: Database;
  locks: LockManager;
  close: () => Promise<void>;
}

/** Opens the share that a path lies in, with connections of its own. */
export async function openMount(path: string, options: ShareOptions): Promise<OpenMount> {
  const disk = new Disk(absoluteFrom(process.cwd(), path), ioTimeoutMs(options.ioTimeout));
  try {
    const share = await disk.findShare();
    const database = await Database.find(options, share);
    const locks = new LockManager(database);
    await locks.session();
    const mount = new Mount(share, { disk, database, locks });
    const close = async (): Promise<void> => {
      await mount.close();
      await Promise.all([database.close(), locks.close()]);
    };
    return { mount, database, locks, close };
  } catch (error) {
    await disk.close();
    throw error;
  }
}
