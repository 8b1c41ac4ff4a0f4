// A fault campaign in the manner of Jepsen: three hosts write and run rules while faults come at random.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { check } from '../support/checker.js';
import { Child, CLI, memoryOf, PROJECT } from '../support/child.js';
import { sql } from '../support/cluster.js';
import { canPartition, NetworkHost } from '../support/network.js';
import { Proxy } from '../support/proxy.js';
import { until } from '../support/until.js';
import { ReplicatedDatabase } from './replicated.js';
import { seeded } from './seeded.js';

const LEASE_MS = 1000;
const DELIVERY_MS = 40;

/** How often each fault is drawn. */
export const ALL_FAULTS = {
  'writer killed': 20,
  'agent killed': 10,
  'writer frozen': 18,
  'agent frozen': 12,
  partition: 14,
  'backend terminated': 22,
  'database crash': 3,
  promotion: 1,
};

/** `library` is the build that the writers use, or `null` for a plain advisory lock. */
export async function runCampaign({
  seed,
  faults,
  updates = 0,
  weights = ALL_FAULTS,
  library = `${PROJECT}/dist/index.js`,
  withAgents = true,
  onSample = () => {},
}) {
  const campaign = new Campaign(seeded(seed), library, withAgents);
  try {
    await campaign.start('promotion' in weights);
    const kinds = Object.entries(weights).flatMap(([kind, weight]) => Array(weight).fill(kind));
    const injected = {};
    const samples = [];
    // Each kind comes at least once, however short the run.
    for (let count = 0, first = Object.keys(weights); count < faults || campaign.acknowledged() < updates;) {
      const kind = first[count] ?? campaign.pick(kinds);
      await sleep(100 + campaign.random() * 400);
      if (!(await campaign.inject(kind))) continue;
      injected[kind] = (injected[kind] ?? 0) + 1;
      if (++count % Math.ceil(faults / 10) === 0 && withAgents)
        onSample(samples[samples.push({ faults: count, ...(await campaign.sample()) }) - 1]);
    }
    return { injected, samples, ...(await campaign.finish()) };
  } finally {
    await campaign.destroy();
  }
}

class Campaign {
  top = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'pathlock-campaign-')));
  root = `${this.top}/share`;
  hosts = [];
  /** Faults that are still in force, by their victim. */
  pending = new Map();
  lives = 0;
  delivered = 0;

  constructor(random, library, withAgents) {
    Object.assign(this, { random, library, withAgents });
  }

  pick(choices) {
    return choices[Math.floor(this.random() * choices.length)];
  }

  async start(withStandby) {
    this.database = await ReplicatedDatabase.create(withStandby);
    for (const folder of ['history', 'share/logs', 'share/inbox', 'share/uploads'])
      fs.mkdirSync(`${this.top}/${folder}`, { recursive: true });
    execFileSync(process.execPath, [CLI, 'init', '--database', this.database.url, this.root]);
    const ready = { stableFor: '20ms' };
    const rules = [
      { name: 'delete', watch: 'share/inbox', ready, mergeInto: 'share/inbox.log', onSuccess: 'delete' },
      {
        name: 'archive',
        watch: 'share/uploads',
        ready,
        mergeInto: 'share/uploads.log',
        onSuccess: { moveTo: 'share/archive' },
      },
    ];
    fs.writeFileSync(`${this.top}/config.yaml`, JSON.stringify({ scanEvery: '2s', logLevel: 'error', rules }));
    for (let index = 0; index < 3; index++) {
      const network = canPartition ? new NetworkHost() : undefined;
      const host = this.hosts[this.hosts.push({ network }) - 1];
      host.proxy = await Proxy.to(this.database.url, { host: network?.gateway });
      for (const role of this.withAgents ? ['writer', 'agent'] : ['writer']) this.launch(host, role);
    }
    await until('all are writing', () => fs.readdirSync(`${this.top}/history`).length === 3);
    if (this.withAgents) this.deliveries = setInterval(() => this.deliver(), DELIVERY_MS);
  }

  launch(host, role, faults) {
    const setup = {
      name: `w${this.lives++}`,
      root: this.root,
      url: host.proxy.url,
      library: this.library,
      history: `${this.top}/history`,
      lease: LEASE_MS,
    };
    const args =
      role === 'agent'
        ? [CLI, 'agent', '--config', `${this.top}/config.yaml`]
        : [`${import.meta.dirname}/writer.js`, JSON.stringify(setup)];
    const env = { PATH: process.env.PATH, PATHLOCK_DATABASE_URL: host.proxy.url, PATHLOCK_LEASE: `${LEASE_MS}ms` };
    if (faults)
      Object.assign(env, {
        NODE_OPTIONS: `--require "${PROJECT}/test/support/fs-faults.cjs"`,
        FS_FAULTS: JSON.stringify(faults),
      });
    const child = (host[role] = new Child([...(host.network?.prefix ?? []), process.execPath, ...args], { env }));
    void child.done.then(({ status, stderr }) => {
      if (!['SIGKILL', 'SIGTERM', 0].includes(status))
        this.accident ??= new Error(`the ${role} exited with ${status}: ${stderr}`);
    });
  }

  deliver() {
    const name = String(this.delivered++);
    fs.writeFileSync(`${this.root}/.next`, `${name}\n`);
    fs.renameSync(`${this.root}/.next`, `${this.root}/${name % 2 ? 'inbox' : 'uploads'}/${name}`);
  }

  /** Resolves to whether the fault found a victim. */
  async inject(kind) {
    if (this.accident) throw this.accident;
    const [role, verb] = kind.split(' ');
    // The first agent is never killed, so that a leak in it would show.
    const host = this.pick(kind === 'agent killed' ? this.hosts.slice(1) : this.hosts);
    const lasting = (victim, begin, end) => {
      if (this.pending.has(victim)) return false;
      begin();
      this.pending.set(
        victim,
        sleep(LEASE_MS * (1.1 + this.random() * 0.6)).then(() => (end(), this.pending.delete(victim))),
      );
      return true;
    };
    const child = host[role];
    if (kind === 'writer ambushed') {
      // Frozen at the worst moment, which a random signal hits once in hundreds of times.
      await child.kill();
      this.launch(host, role, [
        { call: 'rename', path: 'logs/[^/]*$', nth: 5 + Math.floor(this.random() * 20), then: 'stop' },
      ]);
      const { writer } = host;
      await writer.stopped();
      await sleep(1.5 * LEASE_MS);
      void writer.kill('SIGCONT');
      return sleep(LEASE_MS / 2, true);
    }
    if (verb === 'killed') return child.kill().then(() => (this.launch(host, role), true));
    if (verb === 'frozen')
      return lasting(
        child,
        () => child.kill('SIGSTOP'),
        () => child.kill('SIGCONT'),
      );
    if (kind === 'partition' && host.network)
      return lasting(
        host,
        () => host.network.cut(),
        () => host.network.mend(),
      );
    if (kind === 'partition')
      return lasting(
        host,
        () => host.proxy.silence(),
        () => (host.proxy.silence({ all: false }), host.proxy.hangUpSilent()),
      );
    if (kind === 'database crash') return this.database.crash().then(() => true);
    if (kind === 'promotion')
      return this.database
        .failOver((port) => this.hosts.forEach(({ proxy }) => (proxy.targetPort = port)))
        .then(() => true);
    const victims = await this.backends();
    return (
      victims.length > 0 &&
      sql(this.database.url, 'select pg_terminate_backend($1)', [this.pick(victims).pid]).then(() => true)
    );
  }

  backends() {
    return sql(
      this.database.url,
      `select pid, application_name from pg_stat_activity where usename = 'app' and pid <> pg_backend_pid()`,
    );
  }

  historyFiles() {
    return fs.readdirSync(`${this.top}/history`).map((name) => `${this.top}/history/${name}`);
  }

  acknowledged() {
    return Number(execFileSync('sh', ['-c', 'cat "$@" | grep -c acknowledged || :', 'sh', ...this.historyFiles()]));
  }

  async sample() {
    const { pid } = this.hosts[0].agent;
    const staged = ['', 'logs', 'inbox', 'uploads'].map((folder) =>
      execFileSync('sh', ['-c', 'ls -A "$1" 2>/dev/null | wc -l', 'sh', `${this.root}/${folder}/.pathlock-stage`]),
    );
    return {
      megabytes: Math.round(memoryOf(pid, 'VmRSS')),
      descriptors: fs.readdirSync(`/proc/${pid}/fd`).length,
      connections: (await this.backends()).filter((backend) => backend.application_name.startsWith(`pathlock:${pid}:`))
        .length,
      staged: staged.reduce((sum, count) => sum + Number(count), 0),
    };
  }

  async finish() {
    clearInterval(this.deliveries);
    await Promise.all(this.pending.values());
    for (const { writer } of this.hosts) void writer.kill('SIGTERM');
    // Each thread of an ambushed writer counts its own renames, so it may have frozen again.
    await until('the writers have ended', () =>
      this.hosts.every(({ writer }) => (writer.kill('SIGCONT'), !writer.isRunning)),
    );
    const folderIsEmpty = (name) =>
      !fs.readdirSync(`${this.root}/${name}`, { recursive: true }).some((entry) => /^\d|taken\//.test(entry));
    await until(
      'the agents have caught up',
      () =>
        this.accident ||
        ['inbox', 'uploads'].every((name) => {
          try {
            return folderIsEmpty(name);
          } catch {
            return false;
          }
        }),
      120_000,
    );
    if (this.accident) throw this.accident;

    const read = (file) =>
      fs.existsSync(`${this.root}/${file}`) ? fs.readFileSync(`${this.root}/${file}`, 'utf8') : undefined;
    // A killed writer's last line may be cut short.
    const history = this.historyFiles().flatMap((file) =>
      fs
        .readFileSync(file, 'utf8')
        .split('\n')
        .slice(0, -1)
        .map((line) => JSON.parse(line)),
    );
    const deliveries = Array.from({ length: this.delivered }, (_, index) => ({
      file: index % 2 ? 'inbox.log' : 'uploads.log',
      value: String(index),
      outcome: 'acknowledged',
      start: 0,
      end: Infinity,
    }));
    const archived = this.withAgents
      ? fs
          .readdirSync(`${this.root}/archive`)
          .map((name) => read(`archive/${name}`))
          .join('')
      : '';
    const archivals = deliveries.filter(({ file }) => file === 'uploads.log');
    return {
      updates: check(history, read),
      merges: check(deliveries, read),
      archivals: check(archivals, () => archived),
    };
  }

  async destroy() {
    clearInterval(this.deliveries);
    await Promise.all(this.pending.values());
    for (const { writer, agent, proxy, network } of this.hosts) {
      await Promise.all([writer?.kill(), agent?.kill()]);
      proxy?.close();
      network?.destroy();
    }
    await this.database?.destroy();
    fs.rmSync(this.top, { recursive: true, force: true });
  }
}
