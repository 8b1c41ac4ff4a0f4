import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { Child, CLI, PROJECT } from '../test/support/child.js';
import { Cluster, freePort, sql } from '../test/support/cluster.js';
import { buildRelease } from '../test/support/releases.js';

export const FIRST_RELEASE = 'release 0.1.0';

/** The servers, folders and processes of one run. */
export class Bench {
  top = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'pathlock-bench-')));
  #children = new Set();
  #shares = 0;
  #sockets = 0;

  static async start() {
    const bench = new Bench();
    bench.cluster = await Cluster.create();
    const port = await freePort();
    await bench
      .spawn(['redis-server', '--bind', '127.0.0.1', '--port', String(port), '--save', ''])
      .prints('Ready to accept');
    bench.redisUrl = `redis://127.0.0.1:${port}`;
    return bench;
  }

  sql(text, values, url = this.cluster.adminUrl()) {
    return sql(url, text, values);
  }

  /** A new database with a new share. */
  async place(parent = this.top, contender) {
    const cli = contender === FIRST_RELEASE ? buildRelease('0.1.0') : CLI;
    const url = await this.cluster.createDatabase();
    const root = path.join(parent, `share${this.#shares++}`);
    const env = {
      PATH: process.env.PATH,
      PATHLOCK_DATABASE_URL: url,
      ...(process.env.SERVER && { PATHLOCK_LEASE: '60s' }),
    };
    execFileSync(process.execPath, [cli, 'init', root], { env });
    return { url, root, env, cli, sql: (text, values) => sql(url, text, values) };
  }

  spawn(argv, options) {
    const child = new Child(argv, { cwd: PROJECT, ...options });
    this.#children.add(child);
    void child.exited.then(() => this.#children.delete(child));
    return child;
  }

  /** One of programs/, which answers each line of JSON with one. */
  program(name, setup, env) {
    const child = this.spawn(
      [
        name.endsWith('.py') ? '/usr/bin/python3' : process.execPath,
        `${PROJECT}/bench/programs/${name}`,
        JSON.stringify(setup),
      ],
      { env: { ...process.env, PYTHONPATH: `${PROJECT}/clients/python`, PYTHONDONTWRITEBYTECODE: '1', ...env } },
    );
    child.ask = (request) =>
      new Promise((resolve, reject) => {
        child.stdout = '';
        const listen = () =>
          child.stdout.endsWith('\n') && (child.process.stdout.off('data', listen), resolve(JSON.parse(child.stdout)));
        child.process.stdout.on('data', listen);
        void child.done.then(({ stderr }) => reject(new Error(`${name} ended: ${stderr}`)));
        child.process.stdin.write(`${JSON.stringify(request)}\n`);
      });
    return child;
  }

  /** Starts `pathlock serve` on a share. */
  async serve({ root, env }) {
    const socket = `${this.top}/api${this.#sockets++}.sock`;
    const server = this.spawn([process.execPath, CLI, 'serve', '--socket', socket, root], { env });
    await server.prints('listening');
    return Object.assign(server, { socket });
  }

  agent({ env, cli }, config, ...flags) {
    const file = path.join(this.top, `config-${this.#shares}.yaml`);
    fs.writeFileSync(file, JSON.stringify({ logLevel: 'info', ...config }));
    return this.spawn([process.execPath, cli, 'agent', '--config', file, ...flags], { env });
  }

  async stop() {
    await Promise.all([...this.#children].map((child) => child.kill()));
    await this.cluster.destroy();
    fs.rmSync(this.top, { recursive: true, force: true, maxRetries: 5 });
  }
}
