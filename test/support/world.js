import { execFileSync, spawnSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { inject, test as base } from 'vitest';
import { stringify } from 'yaml';
import { Database } from '../../dist/db/database.js';
import { openQueue, openShare } from '../../dist/index.js';
import { changeMarker, createShare } from '../../dist/share/init.js';
import { Child, CLI, PROJECT } from './child.js';
import { createDatabase, sql } from './cluster.js';
import { TemplateCopier } from './template.js';
import { until } from './until.js';

export { until };

/** Gives each test a `world`: a database and a share of its own, and processes that end with it. */
export const test = base.extend({
  // eslint-disable-next-line no-empty-pattern -- vitest reads a fixture's needs from this pattern
  async world({}, use) {
    const world = await World.create();
    await use(world);
    await world.destroy();
  },
});

const copier = new TemplateCopier(inject('adminUrl'), inject('template'));
const newName = () => `db${randomUUID().replaceAll('-', '')}`;

/** An empty database, without pathlock's schema. */
export const newDatabase = () => createDatabase(inject('adminUrl'), newName());

async function idOf(url) {
  const database = await Database.find({ database: url });
  return database.id().finally(() => database.close());
}

export class World {
  top = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'pathlock-test-')));
  root = path.join(this.top, 'share');
  #cleanUps = [];

  static async create(url) {
    const world = new World();
    fs.chmodSync(world.top, 0o755);
    const database = url ? { url } : await copier.copy(newName());
    if (database.drop) world.defer(database.drop);
    await world.bind(database.url, database.id);
    return world;
  }

  /** Starts afresh with another database. */
  async bind(url, databaseId) {
    this.url = url;
    this.env = { PATH: process.env.PATH, HOME: this.top, PATHLOCK_DATABASE_URL: url, PATHLOCK_CONFIG: '/dev/null' };
    if (inject('nodeOptions')) this.env.NODE_OPTIONS = inject('nodeOptions');
    fs.rmSync(this.root, { recursive: true, force: true });
    createShare(this.root, databaseId ?? (await idOf(url)));
    this.shareId = this.marker().shareId;
  }

  marker() {
    return JSON.parse(this.read('.pathlock/share.json'));
  }

  useFormat(format, { isUpgrading = false } = {}) {
    const { shareId: id, databaseId } = this.marker();
    changeMarker({ root: this.root, id, databaseId }, { format, isUpgrading });
  }

  defer(cleanUp) {
    this.#cleanUps.push(cleanUp);
  }

  async destroy() {
    for (const cleanUp of this.#cleanUps.reverse()) await cleanUp();
    fs.rmSync(this.top, { recursive: true, force: true, maxRetries: 5 });
  }

  path(relative = '') {
    return path.resolve(this.root, relative);
  }

  write(relative, content) {
    fs.mkdirSync(path.dirname(this.path(relative)), { recursive: true });
    fs.writeFileSync(this.path(relative), content);
    return this.path(relative);
  }

  /** Like a careful uploader: the name appears with all its content. */
  deliver(relative, content) {
    const draft = this.write(path.join(path.dirname(relative), `.${randomUUID()}`), content);
    fs.renameSync(draft, this.path(relative));
  }

  mkdir(...folders) {
    for (const folder of folders) fs.mkdirSync(this.path(folder), { recursive: true });
  }

  read(relative) {
    return fs.existsSync(this.path(relative)) ? fs.readFileSync(this.path(relative), 'utf8') : undefined;
  }

  lines(relative) {
    return (this.read(relative) ?? '').split('\n').filter(Boolean);
  }

  /** Everything below a folder but the marker and retired files, hidden leftovers included. */
  list(relative = '') {
    try {
      return fs
        .readdirSync(this.path(relative), { recursive: true })
        .filter((name) => !/^\.pathlock(-state)?(\/|$)|\.pathlock-retired/.test(name))
        .sort();
    } catch {
      return ['(changing)'];
    }
  }

  sql(text, values) {
    return sql(this.url, text, values);
  }

  advisoryLocks() {
    return this.sql(`select pid, granted, mode from pg_locks where locktype = 'advisory' and objsubid = 1
                     and database = (select oid from pg_database where datname = current_database())`);
  }

  waiters(count) {
    return until(
      `${count} wait for a lock`,
      async () => (await this.advisoryLocks()).filter(({ granted }) => !granted).length === count,
    );
  }

  async terminateHolders() {
    for (const { pid, granted } of await this.advisoryLocks())
      if (granted) await this.sql('select pg_terminate_backend($1, 5000)', [pid]);
  }

  async open(options) {
    const share = await openShare(this.root, { database: this.url, ...options });
    this.defer(() => share.close());
    return share;
  }

  async queue(name = 'jobs', options = {}) {
    const queue = await openQueue(name, { database: this.url, ...options });
    this.defer(() => queue.close());
    return queue;
  }

  /** `faults` are for the fs-faults.cjs of `project`, since an earlier release has its own. */
  spawn(argv, { env, faults, project = PROJECT, ...options } = {}) {
    const injection = faults && {
      NODE_OPTIONS: `${this.env.NODE_OPTIONS ?? ''} --require "${project}/test/support/fs-faults.cjs"`,
      FS_FAULTS: JSON.stringify(faults),
    };
    const child = new Child(argv, { cwd: this.root, ...options, env: { ...this.env, ...injection, ...env } });
    this.defer(() => child.kill());
    return child;
  }

  start(args, options) {
    return this.spawn([process.execPath, CLI, ...args], options);
  }

  cli(args, options) {
    return this.start(args, { input: '', ...options }).done;
  }

  /** Starts `pathlock serve` on the share. Its `socket` is where it listens. */
  async serve(options) {
    const socket = `${this.top}/api.sock`;
    const server = this.start(['serve', '--socket', socket, this.root], options);
    await server.prints('listening');
    return Object.assign(server, { socket });
  }

  /** Runs a Python program that has `share`, and all of the client's names. */
  python(program, { env, ...options } = {}) {
    const indent = /\n( *)/.exec(program)?.[1] ?? '';
    const header = `from pathlock import *\nimport json, os, sys, threading, time\nshare = Share(${JSON.stringify(this.root)})\n`;
    const PYTHONPATH = `${PROJECT}/clients/python`;
    const argv = ['python3', '-Bu', '-c', header + program.replaceAll(`\n${indent}`, '\n')];
    return this.spawn(argv, { ...options, env: { PYTHONPATH, TMPDIR: this.top, ...env } });
  }

  /** Runs the CLI as another user. It needs root. */
  startAs(uid, args, { groups = [uid], ...options } = {}) {
    const ids = [`--reuid=${uid}`, `--regid=${uid}`, `--groups=${groups}`];
    return this.spawn(['setpriv', ...ids, ...inject('publicCli'), ...args], { input: '', ...options });
  }

  /** Mounts something until the test ends. It needs root. */
  mount(target, ...args) {
    execFileSync('mount', [...args, target]);
    this.defer(() => spawnSync('umount', ['--lazy', target]));
  }

  /** Runs a function in a process of its own. It gets an open `share`, `openQueue`, `openShare`, `fs` and `given`. */
  script(main, { given, ...options } = {}) {
    const program = `
      import fs from 'node:fs';
      import { openQueue, openShare } from ${JSON.stringify(`${PROJECT}/dist/index.js`)};
      const share = await openShare(${JSON.stringify(this.root)});
      const result = await (${main})({ share, openQueue, openShare, fs, given: ${JSON.stringify(given)} });
      if (result !== undefined) console.log(JSON.stringify(result));
      await share.close();`;
    return this.spawn([process.execPath, '--input-type=module', '-e', program], options);
  }

  /** Writes a config beside the share. Its rules' paths are relative to the share, and files settle quickly. */
  config(rules, settings = {}, name = 'config.yaml') {
    const inShare = (key, value) =>
      ['watch', 'mergeInto', 'output', 'moveTo'].includes(key) && /^[^/{]/.test(value)
        ? `${this.root}/${value}`
        : value;
    const filled = [rules]
      .flat()
      .map((rule, index) => ({ name: `rule${index}`, watch: 'in', ready: { stableFor: '20ms' }, ...rule }));
    for (const { watch } of filled) this.mkdir(watch);
    const file = path.join(this.top, name);
    fs.writeFileSync(file, stringify({ ...settings, rules: filled }, inShare, { aliasDuplicateObjects: false }));
    return file;
  }

  async agent(config, options) {
    const agent = this.start(['agent', '--config', config], options);
    await agent.prints('"watching');
    return agent;
  }

  agents(count, config, options) {
    return Promise.all(Array.from({ length: count }, () => this.agent(config, options)));
  }

  once(config, options) {
    return this.cli(['agent', '--config', config, '--once'], options);
  }

  /** Proves that nothing more will happen: a full scan that finds every job finished. */
  async settled(config) {
    const { status, stdout, stderr } = await this.once(config);
    if (status !== 0) throw new Error(`the agent exited with ${status}: ${stdout}${stderr}`);
  }

  /** A command that appends a line to `runs` beside the share, and then runs `more`. The file is "$1". */
  recorder(line = '$(basename "$1") $(cat "$1")', more = '') {
    return ['sh', '-c', `echo "${line}" >> ${this.top}/runs; ${more}`, 'sh', '{path}'];
  }

  runs() {
    return this.lines('../runs');
  }

  /** Shell code that waits until `open` is called. */
  gate(name = 'gate') {
    const file = path.join(this.top, name);
    return {
      wait: `touch ${file}.reached; until [ -e ${file} ]; do sleep 0.02; done`,
      reached: () => until(`a command reaches ${name}`, () => fs.existsSync(`${file}.reached`)),
      open: () => fs.writeFileSync(file, ''),
    };
  }
}

export const range = (count) => Array.from({ length: count }, (_, index) => index);
export const increment = (text) => String(Number(text ?? 0) + 1);
