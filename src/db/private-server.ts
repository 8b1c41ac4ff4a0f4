import { type ChildProcess, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import path from 'node:path';
import { currentUser, variable } from '../config/environment.js';
import { sendSignal } from '../support/command/process-tree.js';
import { fileError, ignoring } from '../support/errno.js';
import { PathlockError } from '../support/errors.js';
import { now, pause } from '../support/time.js';
import { findPostgresBinaries } from './postgres-binaries.js';

const SOCKET = '.s.PGSQL.5432';
const MAX_SOCKET_PATH = 103;
const TIMEOUT_MS = 60_000;

/** A PostgreSQL server for one user on one host. It has no TCP port, so the mode of its folder decides who may connect. */
export class PrivateServer {
  readonly home = path.resolve(
    variable('XDG_STATE_HOME') ?? path.join(variable('HOME') ?? currentUser()?.homedir ?? '/', '.local/state'),
    'pathlock',
  );
  readonly #folder = path.join(this.home, 'db');
  readonly #data = path.join(this.#folder, 'data');
  readonly #log = path.join(this.home, 'db.log');
  readonly url = `postgres://pathlock@/postgres?host=${encodeURIComponent(this.#folder).replaceAll('%2F', '/')}`;

  get exists(): boolean {
    return fs.existsSync(this.#data);
  }

  /** Of several callers at once, each builds a data directory and the first rename wins. */
  async create(): Promise<void> {
    const binaries = findPostgresBinaries();
    if (Buffer.byteLength(path.join(this.#folder, SOCKET)) > MAX_SOCKET_PATH) {
      throw new PathlockError('BAD_CONFIG', `${this.#folder} is too long a path for a Unix socket`, {
        hint: 'Set XDG_STATE_HOME to a shorter folder.',
      });
    }
    const account = serverAccount();
    try {
      fs.mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
      fs.chmodSync(this.home, 0o700);
      if (account) fs.chownSync(this.#folder, account.uid, account.gid);
    } catch (error) {
      throw fileError('BAD_CONFIG', 'create', this.#folder, error);
    }
    const draft = `draft-${process.pid}`;
    try {
      const options = ['--username=pathlock', '--auth=trust', '--encoding=UTF8', '--no-locale'];
      const initdb = await this.#spawn(binaries, 'initdb', (folder) => [...options, `${folder}/${draft}`]);
      if ((await once(initdb, 'exit'))[0] !== 0) throw this.#failure('could not be created');
      ignoring(['ENOTEMPTY', 'EEXIST'], () => fs.renameSync(path.join(this.#folder, draft), this.#data));
    } finally {
      fs.rmSync(path.join(this.#folder, draft), { recursive: true, force: true });
    }
  }

  /** Of several callers at once, each starts a server, and PostgreSQL's own pid file lets one live. */
  async start(): Promise<void> {
    const deadline = now() + TIMEOUT_MS;
    let server: ChildProcess | undefined;
    let launches = 0;
    while (!(await this.#isRunning())) {
      const ended = !server || server.exitCode !== null || server.signalCode !== null;
      if (now() > deadline || (ended && launches === 8)) throw this.#failure('did not start');
      if (ended && !(await this.#listens())) {
        // The backends of a killed server, or another starter's half-written pid file, can make the first starts fail.
        await pause(100 * launches++);
        server = await this.#launch();
      }
      await pause(15);
    }
  }

  /** Resolves to whether it was running. */
  async stop(): Promise<boolean> {
    // After a reboot the pid file may name some other process; a live socket proves that it does not.
    const pid = (await this.#listens()) && Number(this.#pidFile()?.[0]);
    if (!pid) return false;
    sendSignal(pid, 'SIGINT');
    const deadline = now() + TIMEOUT_MS;
    while (Number(this.#pidFile()?.[0]) === pid) {
      if (now() > deadline) throw this.#failure('did not stop');
      await pause(15);
    }
    return true;
  }

  async #isRunning(): Promise<boolean> {
    return this.#pidFile()?.[7]?.trim() === 'ready' && (await this.#listens());
  }

  #pidFile(): string[] | undefined {
    return ignoring(['ENOENT'], () => fs.readFileSync(path.join(this.#data, 'postmaster.pid')).toString().split('\n'));
  }

  async #listens(): Promise<boolean> {
    const socket = net.connect(path.join(this.#folder, SOCKET));
    return once(socket, 'connect')
      .then(
        () => true,
        () => false,
      )
      .finally(() => socket.destroy());
  }

  async #launch(): Promise<ChildProcess> {
    const binaries = findPostgresBinaries(parseInt(fs.readFileSync(path.join(this.#data, 'PG_VERSION')).toString()));
    const settings = ['-h', '', '-p', '5432', '-c', 'max_connections=300', '-c', 'log_checkpoints=off'];
    const server = await this.#spawn(binaries, 'postgres', (folder) => [
      '-D',
      `${folder}/data`,
      '-k',
      `"${folder}"`,
      ...settings,
    ]);
    server.unref();
    return server;
  }

  /**
   * PostgreSQL will not run as root, and the account that runs it instead may not enter root's home. So that account is
   * handed the folder as an open descriptor, and reaches it through /proc.
   */
  async #spawn(binaries: string, program: string, args: (folder: string) => string[]): Promise<ChildProcess> {
    const account = serverAccount();
    const log = fs.openSync(this.#log, 'a', 0o600);
    const folder = fs.openSync(this.#folder, 'r');
    try {
      const child = spawn(path.join(binaries, program), args(account ? '/proc/self/fd/3' : this.#folder), {
        ...account,
        cwd: '/',
        detached: true,
        env: { PATH: process.env.PATH, LC_ALL: 'C' },
        stdio: ['ignore', log, log, folder],
      });
      await once(child, 'spawn');
      return child;
    } catch (error) {
      throw fileError('BAD_CONFIG', 'run', path.join(binaries, program), error);
    } finally {
      fs.closeSync(log);
      fs.closeSync(folder);
    }
  }

  #failure(what: string): PathlockError {
    const lastWords = fs.readFileSync(this.#log).toString().trim().split('\n').slice(-2).join(' ');
    return new PathlockError('DATABASE_UNREACHABLE', `the private PostgreSQL server ${what}: ${lastWords}`, {
      hint: `Its log is ${this.#log}.`,
    });
  }
}

/** Who runs the server when we are root. */
function serverAccount(): { uid: number; gid: number } | undefined {
  if (process.geteuid?.() !== 0) return undefined;
  const id = (flag: string): number =>
    Number(spawnSync('sh', ['-c', `id ${flag} postgres || id ${flag} nobody`], { encoding: 'utf8' }).stdout || 65534);
  return { uid: id('-u'), gid: id('-g') };
}
