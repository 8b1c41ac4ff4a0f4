import { type DatabaseChoice, databaseSources } from '../config/database-setting.js';
import { leaseMs } from '../config/environment.js';
import { type Address, addressOf, privateAddress } from '../db/address.js';
import { Database } from '../db/database.js';
import { PrivateServer } from '../db/private-server.js';
import { describeUser, listLockUsers } from '../locks/holders.js';
import { localHoldersThrough } from '../locks/nesting.js';
import { isLive, listAgents, runsRule } from '../rules/presence.js';
import { knownRules } from '../rules/registry.js';
import type { ShareRoot } from '../share/marker.js';

/**
 * Who is known to be using a share's present database. The marker does not say where that is, since whoever can write
 * in the share must not choose where we connect. So this asks each database that this host is configured for.
 */
export async function findDatabaseUsers(share: ShareRoot, choice: DatabaseChoice): Promise<string[]> {
  const named = databaseSources(choice).map(async (source) => {
    const setting = await source();
    return setting ? usersThrough(addressOf(setting), share) : [];
  });
  const answers = await Promise.allSettled([...named, usersThrough(privateAddress(new PrivateServer()), share)]);
  const users = answers.flatMap((answer) => (answer.status === 'fulfilled' ? answer.value : []));
  return users.length > 0
    ? [...new Set(users)]
    : localHoldersThrough(share.databaseId).map((pid) => `pid ${pid} on this host`);
}

/** Rejects if the database is away, or is not the share's. */
async function usersThrough(address: Address, share: ShareRoot): Promise<string[]> {
  const database = new Database(address, leaseMs(), share);
  try {
    const [holders, agents, rules] = await Promise.all([
      listLockUsers(database),
      listAgents(database),
      knownRules(database, share.id),
    ]);
    const working = agents.filter((agent) => isLive(agent) && rules.some(({ id }) => runsRule(agent, id)));
    return [...working.map(({ pid, host }) => `the agent with pid ${pid} on ${host}`), ...holders.map(describeUser)];
  } finally {
    await database.close();
  }
}
