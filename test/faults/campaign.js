// A fault campaign in the manner of Jepsen: three hosts write and run rules while faults come at random.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Child, CLI, memoryOf, PROJECT } from '../support/child.js';
import { isRoot, sql } from '../support/cluster.js';
import { canPartition, NetworkHost } from '../support/network.js';
import { Proxy } from '../support/proxy.js';
import { until } from '../support/until.js';
import { judge } from './campaign-verdict.js';
import { ReplicatedDatabase } from './replicated.js';
import { seeded } from './seeded.js';
import { View } from './view.js';

const LEASE_MS = 1000;
const DELIVERY_MS = process.env.A ? 150 : 30;
const INBOXES = ['inbox', 'uploads', 'scans'];

/** How often each fault is drawn. */
export const ALL_FAULTS = {
  'writer killed': 20,
  'agent killed': 10,
  'writer frozen': 18,
  'agent frozen': 12,
  'python killed': 8,
  'python frozen': 8,
  'server killed': 6,
  'server frozen': 4,
  partition: 14,
  'backend terminated': 22,
  'database crash': 3,
  promotion: 1,
  'files held open': 8,
  'folder renamed': 8,
  ...(isRoot && { remount: 6 }),
};

/** `library` is the build that the writers use, or `null` for a plain advisory lock. */
export async function runCampaign({
  seed,
  faults,
  updates = 0,
  weights = ALL_FAULTS,
  library = `${PROJECT}/dist/index.js`,
  withAgents = true,
  ambush = { call: 'rename', path: 'logs/[^/]*0$', then: 'stop' },
  onSample = () => {},
}) {
  const campaign = new Campaign(seeded(seed), library, withAgents, ambush);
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

/** Keeps the files that are being written open, as `tail` or a backup would. Gives the way to stop. */
function holdFilesOpen(root) {
  const script = `
    while :; do
      for file in $(ls logs | tail -n 3 | sed 's,^,logs/,') ledgers/inbox.log uploads.log; do sleep 0.3 <"$file" & done
      sleep 0.1
    done`;
  const holder = new Child(['sh', '-c', script], { cwd: root });
  return () => holder.kill();
}

class Campaign {
  top = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'pathlock-campaign-')));
  /** Under a lab runner the hosts use its two clients, and otherwise one local folder. */
  clients = (process.env.A ? [process.env.A, process.env.B] : [this.top]).map((client) => `${client}/share`);
  root = this.clients[0];
  /** The share as the server has it. */
  stored = `${process.env.SERVER ?? process.env.BRICK ?? this.top}/share`;
  renames = 0;
  hosts = [];
  /** Faults that are still in force, by their victim. */
  pending = new Map();
  lives = 0;
  delivered = 0;

  constructor(random, library, withAgents, ambush) {
    Object.assign(this, { random, library, withAgents, ambush });
  }

  pick(choices) {
    return choices[Math.floor(this.random() * choices.length)];
  }

  async start(withStandby) {
    this.database = await ReplicatedDatabase.create(withStandby);
    fs.mkdirSync(`${this.top}/history`);
    for (const folder of ['logs', 'pairs', ...INBOXES]) fs.mkdirSync(`${this.root}/${folder}`, { recursive: true });
    execFileSync(process.execPath, [CLI, 'init', '--database', this.database.url, this.root]);
    const ready = { stableFor: '20ms' };
    const rules = [
      { name: 'delete', watch: 'share/inbox', ready, mergeInto: 'share/ledgers/inbox.log', onSuccess: 'delete' },
      {
        name: 'copy',
        watch: 'share/scans',
        ready,
        run: ['cat', '{path}'],
        output: 'share/out/{name}',
        onSuccess: 'delete',
      },
      {
        name: 'archive',
        watch: 'share/uploads',
        ready,
        mergeInto: 'share/uploads.log',
        onSuccess: { moveTo: 'share/archive' },
      },
    ];
    for (let index = 0; index < 3; index++) {
      const network = canPartition ? new NetworkHost() : undefined;
      const folder = `${this.top}/host${index}`;
      const view = new View(this.clients[index % this.clients.length], `${folder}/share`);
      fs.writeFileSync(`${folder}/config.yaml`, JSON.stringify({ scanEvery: '2s', logLevel: 'error', rules }));
      fs.writeFileSync(`${folder}/server.yaml`, 'api: { socket: api.sock, shares: [share] }\nlogLevel: error');
      const host = this.hosts[this.hosts.push({ network, view, folder }) - 1];
      host.proxy = await Proxy.to(this.database.url, { host: network?.gateway });
      for (const role of this.withAgents ? ['writer', 'agent', 'server', 'python'] : ['writer'])
        this.launch(host, role);
    }
    await until('all are writing', () => fs.readdirSync(`${this.top}/history`).length === (this.withAgents ? 6 : 3));
    if (this.withAgents) this.deliveries = setInterval(() => this.deliver(), DELIVERY_MS);
  }

  launch(host, role, faults) {
    const setup = {
      name: `${role}${this.lives++}`,
      socket: `${host.folder}/api.sock`,
      root: host.view.path,
      url: host.proxy.url,
      library: this.library,
      history: `${this.top}/history`,
      lease: LEASE_MS,
    };
    const argv = {
      agent: [process.execPath, CLI, 'agent', '--config', `${host.folder}/config.yaml`],
      // An agent, unlike `serve`, may start while the database or the mount is away.
      server: [process.execPath, CLI, 'agent', '--config', `${host.folder}/server.yaml`],
      writer: [process.execPath, `${import.meta.dirname}/writer.js`, JSON.stringify(setup)],
      python: ['python3', '-B', `${import.meta.dirname}/writer.py`, JSON.stringify(setup)],
    }[role];
    const env = { PATH: process.env.PATH, PATHLOCK_DATABASE_URL: host.proxy.url, PATHLOCK_LEASE: `${LEASE_MS}ms` };
    if (role === 'python') env.PYTHONPATH = `${PROJECT}/clients/python`;
    if (faults)
      Object.assign(env, {
        NODE_OPTIONS: `--require "${PROJECT}/test/support/fs-faults.cjs"`,
        FS_FAULTS: JSON.stringify(faults),
      });
    const child = (host[role] = new Child([...(host.network?.prefix ?? []), ...argv], { env }));
    void child.done.then(({ status, stderr }) => {
      if (!['SIGKILL', 'SIGTERM', 0].includes(status))
        this.accident ??= new Error(`the ${role} exited with ${status}: ${stderr}`);
    });
  }

  deliver() {
    const name = String(this.delivered++);
    fs.writeFileSync(`${this.root}/.next`, `${name}\n`);
    fs.renameSync(`${this.root}/.next`, `${this.root}/${INBOXES[name % INBOXES.length]}/${name}`);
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
      this.launch(host, role, [{ ...this.ambush, nth: 5 + Math.floor(this.random() * 20) }]);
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
    if (kind === 'files held open') {
      const close = [];
      return lasting(
        host.folder,
        () => close.push(holdFilesOpen(this.clients[this.hosts.indexOf(host) % this.clients.length])),
        () => close[0](),
      );
    }
    if (kind === 'remount')
      return lasting(
        host.view,
        () => host.view.unmount(),
        () => host.view.mount(),
      );
    if (kind === 'folder renamed') {
      const folder = `${this.root}/${this.pick(['ledgers', 'out', 'archive'])}`;
      return fs.existsSync(folder) && (fs.renameSync(folder, `${folder}.${this.renames++}`), true);
    }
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
    const staged = ['', 'logs', 'ledgers', 'out', ...INBOXES].map((folder) =>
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
    const writers = this.hosts.flatMap(({ writer, python }) => (python ? [writer, python] : writer));
    for (const writer of writers) void writer.kill('SIGTERM');
    await until('the writers have ended', () => writers.every((writer) => !writer.isRunning));
    const verdict = await judge(this, INBOXES);
    if (this.accident) throw this.accident;
    return verdict;
  }

  async destroy() {
    clearInterval(this.deliveries);
    await Promise.all(this.pending.values());
    for (const { writer, agent, server, python, proxy, network, view } of this.hosts) {
      await Promise.all([writer, agent, server, python].map((child) => child?.kill()));
      proxy?.close();
      network?.destroy();
      view.remove();
    }
    await this.database?.destroy();
    fs.rmSync(this.top, { recursive: true, force: true });
  }
}
