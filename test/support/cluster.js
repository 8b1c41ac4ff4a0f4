import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import os from 'node:os';
import path from 'node:path';
import pg from 'pg';
import { findPostgresBinaries } from '../../dist/db/postgres-binaries.js';
import { until } from './until.js';

export const isRoot = process.geteuid() === 0;

/** Servers refuse to run as root. */
export const serverAccount = isRoot ? { uid: 65534, gid: 65534 } : {};

const postgresProgram = (name) => path.join(fs.realpathSync(path.join(findPostgresBinaries(), 'postgres')), '..', name);

export async function freePort() {
  const server = net.createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

export function serverFolder(name, parent = os.tmpdir()) {
  const folder = fs.mkdtempSync(path.join(parent, `pathlock-${name}-`));
  fs.chmodSync(folder, 0o755);
  if (isRoot) fs.chownSync(folder, serverAccount.uid, serverAccount.gid);
  return folder;
}

export async function sql(url, text, values) {
  const client = new pg.Client(url).on('error', () => {});
  await client.connect();
  return (await client.query(text, values).finally(() => client.end())).rows;
}

/** Where a test's server keeps its files if there is room. Its syncs stay on, as `doctor` demands, and cost nothing. */
export const MEMORY_FOLDER = freeBytes('/dev/shm') > 2 ** 30 ? '/dev/shm' : undefined;

function freeBytes(folder) {
  const { bavail, bsize } = fs.existsSync(folder) ? fs.statfsSync(folder) : { bavail: 0, bsize: 0 };
  return bavail * bsize;
}

/** A PostgreSQL server of the test's own, on loopback. */
export class Cluster {
  #databases = 0;

  constructor(parentFolder) {
    this.folder = serverFolder('pg', parentFolder);
    this.data = path.join(this.folder, 'data');
  }

  static async create(settings = {}, parentFolder) {
    const cluster = new Cluster(parentFolder);
    cluster.run(
      'initdb',
      '--no-sync',
      '--auth=trust',
      '--no-locale',
      '--encoding=UTF8',
      '--username=admin',
      cluster.data,
    );
    await cluster.#configure({ max_connections: 400, ...settings });
    await sql(cluster.adminUrl(), 'create role app login');
    return cluster;
  }

  async #configure(settings) {
    this.port ??= await freePort();
    const all = { listen_addresses: '127.0.0.1', unix_socket_directories: this.folder, ...settings, port: this.port };
    const lines = Object.entries(all).map(([name, value]) => `${name} = '${value}'\n`);
    fs.appendFileSync(path.join(this.data, 'postgresql.conf'), lines.join(''));
    await this.start();
  }

  adminUrl(database = 'postgres') {
    return `postgres://admin@127.0.0.1:${this.port}/${database}`;
  }

  /** Resolves to the URL of a new database, for an ordinary role. */
  async createDatabase() {
    return createDatabase(this.adminUrl(), `db${this.#databases++}`);
  }

  async standby(settings = {}) {
    const standby = new Cluster(path.dirname(this.folder));
    standby.run('pg_basebackup', '--no-sync', '--checkpoint=fast', '-R', '-d', this.adminUrl(), '-D', standby.data);
    await standby.#configure({ synchronous_standby_names: '', ...settings });
    return standby;
  }

  promote() {
    return sql(this.adminUrl(), 'select pg_promote()');
  }

  run(program, ...args) {
    return execFileSync(postgresProgram(program), args, {
      ...serverAccount,
      cwd: '/',
      stdio: 'pipe',
    });
  }

  async start() {
    const log = fs.openSync(path.join(this.folder, 'log'), 'a');
    const launch = () => {
      this.server = spawn(postgresProgram('postgres'), ['-D', this.data], {
        ...serverAccount,
        cwd: '/',
        stdio: ['ignore', log, log],
      });
      this.exited = once(this.server, 'exit');
    };
    launch();
    await until(
      'PostgreSQL is up',
      async () => {
        // The backends of a killed server may keep the next one from starting for a moment.
        if (this.server.exitCode !== null) launch();
        return sql(this.adminUrl(), 'select').catch(() => false);
      },
      120_000,
    );
    fs.closeSync(log);
  }

  /** `SIGINT` is a clean shutdown, and `SIGQUIT` a crash. */
  async stop(signal = 'SIGINT') {
    this.server.kill(signal);
    await this.exited;
  }

  async destroy() {
    await this.stop('SIGQUIT');
    fs.rmSync(this.folder, { recursive: true, force: true });
  }
}

export async function createDatabase(adminUrl, name) {
  await sql(adminUrl, `create database ${name} owner app`);
  return appUrl(adminUrl, name);
}

/** The URL of a database on the same server, for an ordinary role. */
export function appUrl(adminUrl, name) {
  return adminUrl.replace('admin@', 'app@').replace(/\w+$/, name);
}
