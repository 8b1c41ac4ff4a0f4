import type { JSX } from 'preact';
import type { Status } from '../../inspect/status.js';
import { Problems } from './problems.js';
import { linkTo } from './route.js';
import { RulesTable, RunningJobs } from './rules.js';
import { count } from './text.js';
import { Throughput } from './throughput.js';

export function Overview({ status }: { status: Status }): JSX.Element {
  const { problems, rules, queues, agents, jobs } = status;
  const total = (rows: Record<'pending' | 'delayed', number>[]): number =>
    rows.reduce((sum, row) => sum + row.pending + row.delayed, 0);
  const tiles: [string, number, string][] = [
    ['Agents running', agents.filter(({ missing }) => !missing).length, linkTo('agents')],
    ['Files waiting', total(rules), linkTo('rules')],
    ['Failures', countFailures(status), linkTo('failures')],
    ['Messages waiting', total(queues), linkTo('queues')],
  ];
  return (
    <>
      <h1>
        {status.warnings.length > 0
          ? 'What needs attention'
          : problems.length > 0
            ? 'Worth a look'
            : 'Nothing is wrong'}
      </h1>
      <Problems problems={problems} hasLinks />
      <div class="tiles">
        {tiles.map(([label, value, link]) => (
          <a class="card" href={link}>
            <strong>{count(value)}</strong> {label}
          </a>
        ))}
      </div>
      <Throughput />
      <RunningJobs jobs={jobs} />
      <section>
        <h2>Rules</h2>
        <RulesTable status={status} rules={rules} first={10} />
      </section>
    </>
  );
}

export const countFailures = ({ rules }: Status): number => rules.reduce((sum, { failed }) => sum + failed, 0);
