import type { LockName } from '../files/path-locks.js';
import { Runtime } from '../runtime/runtime.js';
import { LockingHandle } from './locking-handle.js';
import type { ConnectOptions, Locks } from './types.js';

/** Opens locks that go by name, for hosts that have a database in common and no share. */
export async function openLocks(options: ConnectOptions = {}): Promise<Locks> {
  return new NamedLocks(await Runtime.connect(options), 'the set of locks');
}

class NamedLocks extends LockingHandle {
  protected lockable(name: string): LockName {
    return { name };
  }
}
