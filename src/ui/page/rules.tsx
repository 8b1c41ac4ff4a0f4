import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { JobStatus, RuleStatus, Status } from '../../inspect/status.js';
import { plural, printable } from '../../support/text.js';
import { Verb } from './actions.js';
import { FailureList } from './failures.js';
import { Problems } from './problems.js';
import { linkToRule } from './route.js';
import { Table } from './table.js';
import { age, ago, Count, count, PathLink } from './text.js';
import { Throughput } from './throughput.js';

export function Rules({ status }: { status: Status }): JSX.Element {
  const [filter, setFilter] = useState('');
  const wanted = filter.trim().toLowerCase();
  const rules = status.rules.filter(({ name, folder }) => `${name} ${folder}`.toLowerCase().includes(wanted));
  return (
    <>
      <div class="heading">
        <h1>Rules</h1>
        <input
          type="search"
          aria-label="Filter the rules"
          placeholder="Filter by name or folder"
          value={filter}
          onInput={(event) => setFilter(event.currentTarget.value)}
        />
      </div>
      <RulesTable status={status} rules={rules} />
      {status.hiddenRules > 0 && (
        <p class="quiet">This leaves out {plural(status.hiddenRules, 'rule')} that no config has any more.</p>
      )}
    </>
  );
}

/** Rules with problems come first. The order does not follow the counts, which would move a row from under the pointer. */
export function RulesTable({
  status,
  rules,
  first,
}: {
  status: Status;
  rules: RuleStatus[];
  first?: number;
}): JSX.Element {
  const troubled = new Set(status.problems.flatMap(({ ruleId, isSerious }) => (isSerious ? ruleId : [])));
  return (
    <Table
      label="Rules"
      rows={rules.toSorted((a, b) => Number(troubled.has(b.id)) - Number(troubled.has(a.id)))}
      keyOf={({ id }) => id}
      first={first}
      none={status.rules.length > 0 ? 'No rule matches.' : 'No rule is in use. Start one with pathlock agent.'}
      columns={[
        [
          'Rule',
          (rule) => (
            <>
              <a href={linkToRule(rule.id)}>{printable(rule.name)}</a> <PausedBadge rule={rule} />
              <p class="path quiet">{printable(rule.folder)}</p>
            </>
          ),
        ],
        ['Agents', (rule) => <Count of={rule.agents} />, 'number'],
        ['Pending', (rule) => <Count of={rule.pending} />, 'number'],
        ['Delayed', (rule) => <Count of={rule.delayed} />, 'number'],
        ['Running', (rule) => <Count of={rule.running} />, 'number'],
        ['Failed', (rule) => <Count of={rule.failed} alarm />, 'number'],
        ['Oldest wait', (rule) => age(rule.oldestWaitMs), 'number'],
        ['Last success', (rule) => ago(rule.lastSuccessMs), 'number'],
        ['Actions', (rule) => <PauseOrResume rule={rule} />, 'actions'],
      ]}
    />
  );
}

export function Rule({ status, id }: { status: Status; id: number }): JSX.Element {
  const rule = status.rules.find((each) => each.id === id);
  if (!rule)
    return (
      <>
        <h1>No such rule</h1>
        <p class="none">It has been forgotten, or no config has it any more.</p>
      </>
    );
  const { name, shareId, agents, pending, delayed, running, failed } = rule;
  const input = { rule: name, shareId };
  const tiles = [
    ['Agents', count(agents)],
    ['Waiting', count(pending + delayed)],
    ['Running', count(running)],
    ['Oldest wait', age(rule.oldestWaitMs)],
    ['Last success', ago(rule.lastSuccessMs)],
  ];
  const forgetting = {
    question: `Forget the rule ${name}?`,
    consequence: `Its history, ${plural(pending + delayed + running, 'waiting job')} and ${plural(failed, 'failure')} are dropped for good. No file is touched. If it is run again, every file in its folder is new to it.`,
  };
  const dismissing = {
    question: `Dismiss every failure of ${name}?`,
    consequence: 'They stop counting, and files that wait behind them go on. Their files stay where they are.',
  };
  return (
    <>
      <div class="heading">
        <div>
          <h1>
            {printable(name)} <PausedBadge rule={rule} />
          </h1>
          <PathLink path={rule.folder} />
        </div>
        <div class="buttons">
          <PauseOrResume rule={rule} />
          {agents === 0 && (
            <Verb
              label="Forget"
              of={name}
              name="forget"
              input={{ ...input, force: false }}
              forced={{ ...input, force: true }}
              confirm={forgetting}
            />
          )}
        </div>
      </div>
      <Problems problems={status.problems.filter(({ ruleId, kind }) => ruleId === id && kind !== 'failures')} />
      <div class="tiles">
        {tiles.map(([label, value]) => (
          <div class="card">
            <strong>{value}</strong> {label}
          </div>
        ))}
      </div>
      <RunningJobs jobs={status.jobs.filter((job) => job.ruleId === id)} />
      {failed > 0 && (
        <section>
          <div class="heading">
            <h2>{plural(failed, 'failure')}</h2>
            <div class="buttons">
              <Verb label="Retry all" of={name} name="retry" input={input} />
              <Verb label="Dismiss all" of={name} name="dismiss" input={input} confirm={dismissing} />
            </div>
          </div>
          <FailureList status={status} of={input} />
        </section>
      )}
      <Throughput ruleId={id} />
    </>
  );
}

export function RunningJobs({ jobs }: { jobs: JobStatus[] }): JSX.Element | null {
  if (jobs.length === 0) return null;
  const cancel = ({ rule, shareId, path, sharePath }: JobStatus): JSX.Element => {
    const confirm = {
      question: `Stop the job for ${path}?`,
      consequence: 'Its command is ended, and the file counts as failed until you retry it.',
    };
    return (
      <Verb label="Cancel job" of={path} name="cancel" input={{ rule, shareId, path: sharePath }} confirm={confirm} />
    );
  };
  return (
    <section>
      <h2>Running jobs</h2>
      <Table
        label="Running jobs"
        rows={jobs}
        first={5}
        keyOf={({ rule, path, host, pid }) => `${rule} ${host} ${pid} ${path}`}
        none=""
        columns={[
          ['File', (job) => <PathLink path={job.path} />],
          ['Rule', (job) => printable(job.rule)],
          ['Host', (job) => printable(job.host)],
          ['For', (job) => age(job.ageMs), 'number'],
          ['Actions', cancel, 'actions'],
        ]}
      />
    </section>
  );
}

function PauseOrResume({ rule: { name, shareId, pausedMs } }: { rule: RuleStatus }): JSX.Element {
  const isPaused = pausedMs !== null;
  return (
    <Verb
      label={isPaused ? 'Resume' : 'Pause'}
      of={name}
      name={isPaused ? 'resume' : 'pause'}
      input={{ rule: name, shareId }}
    />
  );
}

function PausedBadge({ rule }: { rule: RuleStatus }): JSX.Element | null {
  return rule.pausedMs === null ? null : <span class="badge warn">paused</span>;
}
