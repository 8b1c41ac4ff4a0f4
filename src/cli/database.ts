import { Database } from '../db/database.js';
import type { DatabaseFlags } from './options.js';

export async function withDatabase<T>(flags: DatabaseFlags, work: (database: Database) => Promise<T>): Promise<T> {
  const database = await Database.find(flags);
  try {
    return await work(database);
  } finally {
    await database.close();
  }
}
