import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { errnoOf, ignoring } from '../support/errno.js';
import { messageOf, PathlockError } from '../support/errors.js';

/** The kernel's limit. Node would cut a longer path short, and listen somewhere else. */
const MAX_PATH_BYTES = 107;
const BACKLOG = 4096;

/** Listens on a Unix socket that has its mode from its first moment. It takes the place of one that a killed server has left. */
export async function listenOn(server: net.Server, path: string, mode: number): Promise<void> {
  const refuse = (why: string, hint: string): PathlockError =>
    new PathlockError('BAD_CONFIG', `cannot listen on ${path}: ${why}`, { hint, path });
  if (Buffer.byteLength(path) > MAX_PATH_BYTES)
    throw refuse(`a socket's path has at most ${MAX_PATH_BYTES} bytes`, 'Choose a shorter one.');
  const found = ignoring(['ENOENT', 'ENOTDIR', 'EACCES'], () => fs.lstatSync(path));
  if (found && !found.isSocket()) throw refuse('something other than a socket is there', 'Choose another path.');
  if (found && !(await isAbandoned(path)))
    throw refuse('another server may be using it', 'Stop that one, or choose another path.');
  try {
    if (found) fs.rmSync(path, { force: true });
    const umask = process.umask(0o777 & ~mode);
    server.listen({ path, backlog: BACKLOG });
    process.umask(umask);
    await once(server, 'listening');
  } catch (cause) {
    throw refuse(messageOf(cause), 'Its folder has to exist, and this user has to be able to write in it.');
  }
}

function isAbandoned(path: string): Promise<boolean> {
  const probe = net.connect(path);
  return once(probe, 'connect')
    .then(
      () => false,
      (error: unknown) => errnoOf(error) === 'ECONNREFUSED',
    )
    .finally(() => probe.destroy());
}
