import type { JSX } from 'preact';
import type { Status } from '../../inspect/status.js';
import { plural, printable } from '../../support/text.js';
import { Table } from './table.js';
import { age, ago } from './text.js';

const NAMED_RULES = 8;

const badge = (text: string, tone: 'good' | 'warn' | 'bad'): JSX.Element => <span class={`badge ${tone}`}>{text}</span>;

export function Agents({ status: { agents, shares } }: { status: Status }): JSX.Element {
  return (
    <>
      <h1>Agents</h1>
      <Table
        label="Agents"
        rows={agents}
        keyOf={({ host, pid }) => `${host} ${pid}`}
        none="No agent is running."
        columns={[
          ['Host', ({ host }) => printable(host)],
          ['State', ({ missing }) => (missing ? badge('missing', 'bad') : badge('running', 'good'))],
          [
            'Rules',
            ({ rules }) => (rules.length > NAMED_RULES ? plural(rules.length, 'rule') : printable(rules.join(', '))),
          ],
          ['Version', ({ version }) => printable(version)],
          ['Pid', ({ pid }) => pid, 'number'],
          ['Last seen', ({ lastSeenMs }) => ago(lastSeenMs), 'number'],
        ]}
      />
      <section>
        <h2>Shares</h2>
        <Table
          label="Shares"
          rows={shares.toSorted((a, b) => Number(a.state === 'up') - Number(b.state === 'up'))}
          keyOf={({ host, pid, root, state }) => `${host} ${pid} ${state} ${root}`}
          none="No running agent has a share."
          columns={[
            [
              'Folder',
              ({ root, detail }) => (
                <>
                  <span class="path">{printable(root)}</span>
                  {detail && <p class="quiet">{printable(detail)}</p>}
                </>
              ),
            ],
            ['State', ({ state }) => badge(state, state === 'up' ? 'good' : 'bad')],
            ['Host', ({ host }) => printable(host)],
            ['Pid', ({ pid }) => pid, 'number'],
          ]}
        />
      </section>
    </>
  );
}

export function Locks({ status: { locks, periodicJobs } }: { status: Status }): JSX.Element {
  return (
    <>
      <h1>Locks</h1>
      <Table
        label="Locks"
        rows={locks}
        keyOf={({ key, backendPid, state, shared }) => `${key} ${backendPid} ${state} ${shared}`}
        none="No lock is held."
        columns={[
          ['Lock', ({ path, key }) => <span class="path">{printable(path ?? `key ${key}`)}</span>],
          [
            'State',
            ({ state, shared }) => badge(shared ? `${state}, shared` : state, state === 'holding' ? 'good' : 'warn'),
          ],
          ['Host', ({ host }) => printable(host)],
          ['User', ({ user }) => printable(user ?? '–')],
          ['Command', ({ command }) => printable(command ?? '–')],
          ['Pid', ({ pid, backendPid }) => pid ?? `backend ${backendPid}`, 'number'],
          ['For', ({ ageMs }) => age(ageMs), 'number'],
        ]}
      />
      <section>
        <h2>Periodic jobs</h2>
        <Table
          label="Periodic jobs"
          rows={periodicJobs}
          keyOf={({ name }) => name}
          none="Nothing has run under pathlock lock --once-per."
          columns={[
            ['Lock', ({ name }) => <span class="path">{printable(name)}</span>],
            ['Last run', ({ lastRunFailed }) => (lastRunFailed ? badge('failed', 'bad') : badge('succeeded', 'good'))],
            ['Once per', ({ periodMs }) => age(periodMs), 'number'],
            ['Last success', ({ lastSuccessMs }) => ago(lastSuccessMs), 'number'],
          ]}
        />
      </section>
    </>
  );
}
