import { type Binding, Database } from '../db/database.js';
import type { DatabaseFlags } from './options.js';

export async function withDatabase<T>(
  flags: DatabaseFlags,
  work: (database: Database) => Promise<T>,
  binding?: Binding,
): Promise<T> {
  const database = await Database.find(flags, binding);
  try {
    return await work(database);
  } finally {
    await database.close();
  }
}
