import { HOW_TO_NAME_A_DATABASE } from '../../db/address.js';
import { PrivateServer } from '../../db/private-server.js';
import { PathlockError } from '../../support/errors.js';
import { note, say } from '../output.js';

export async function createPrivateServer(server: PrivateServer): Promise<void> {
  if (server.exists) return;
  await server.create();
  note(
    `created a private PostgreSQL server in ${server.home}. It serves this user on this host only; several hosts need a common one (--database).`,
  );
}

export async function start(): Promise<void> {
  const server = new PrivateServer();
  await createPrivateServer(server);
  await server.start();
  await say(`the private server is running at ${server.url}`);
}

export async function stop(): Promise<void> {
  await say(
    (await new PrivateServer().stop()) ? 'the private server has stopped' : 'the private server was not running',
  );
}

export async function url(): Promise<void> {
  const server = new PrivateServer();
  if (!server.exists)
    throw new PathlockError('BAD_CONFIG', 'this user has no private server', {
      hint: `pathlock db start makes one. Otherwise: ${HOW_TO_NAME_A_DATABASE}`,
    });
  await server.start();
  await say(server.url);
}
