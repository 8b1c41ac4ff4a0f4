import type { JSX } from 'preact';
import type { Status } from '../../inspect/status.js';
import type { MessageStatus } from '../../queue/job.js';
import type { ListedMessage } from '../../queue/messages.js';
import { plural, printable } from '../../support/text.js';
import { Verb } from './actions.js';
import { useView } from './api.js';
import { linkTo } from './route.js';
import { Table, useLimit } from './table.js';
import { age, Count, count, Output, When } from './text.js';

const TABS: Record<MessageStatus, string> = {
  pending: 'Pending',
  delayed: 'Delayed',
  running: 'Running',
  failed: 'Failed',
  done: 'Done',
};

export function Queues({ status }: { status: Status }): JSX.Element {
  return (
    <>
      <h1>Queues</h1>
      <Table
        label="Queues"
        rows={status.queues}
        keyOf={({ queue }) => queue}
        none="No queue has a message."
        columns={[
          [
            'Queue',
            ({ queue, failed }) => (
              <a href={linkTo('queue', { name: queue, status: failed > 0 ? 'failed' : 'pending' })}>
                {printable(queue)}
              </a>
            ),
          ],
          ['Pending', ({ pending }) => <Count of={pending} />, 'number'],
          ['Delayed', ({ delayed }) => <Count of={delayed} />, 'number'],
          ['Running', ({ running }) => <Count of={running} />, 'number'],
          ['Failed', ({ failed }) => <Count of={failed} alarm />, 'number'],
          ['Oldest wait', ({ oldestMs }) => age(oldestMs), 'number'],
        ]}
      />
    </>
  );
}

export function Queue({ status, name, tab }: { status: Status; name: string; tab: string }): JSX.Element {
  const tabs = Object.keys(TABS) as MessageStatus[];
  const chosen = tabs.find((each) => each === tab) ?? 'pending';
  const counts = status.queues.find(({ queue }) => queue === name);
  const { limit, shown, more } = useLimit();
  const input = { queue: name, status: chosen };
  const { data } = useView('messages', { ...input, limit });
  const confirm = {
    question: `Delete every ${chosen} message of ${name}?`,
    consequence: 'That includes those that are not listed here. It cannot be undone.',
  };
  return (
    <>
      <h1>Queue {printable(name)}</h1>
      <div class="heading">
        <nav class="tabs" aria-label="Status">
          {tabs.map((each) => (
            <a href={linkTo('queue', { name, status: each })} aria-current={each === chosen}>
              {TABS[each]} {each !== 'done' && <span class="badge">{count(counts?.[each] ?? 0)}</span>}
            </a>
          ))}
        </nav>
        {Boolean(data?.length) && (
          <div class="buttons">
            {chosen === 'failed' && <Verb label="Retry all" of={name} name="retryMessages" input={{ queue: name }} />}
            {chosen !== 'running' && <Verb label="Delete all" of={name} name="purge" input={input} confirm={confirm} />}
          </div>
        )}
      </div>
      {data?.length ? (
        <ul class="card items" aria-label="Messages">
          {shown(data).map((message) => (
            <Message key={message.id} queue={name} message={message} />
          ))}
        </ul>
      ) : (
        <p class="none">{data ? `It has no ${chosen} message.` : 'Reading…'}</p>
      )}
      {data && more(data)}
    </>
  );
}

function Message({ queue, message }: { queue: string; message: ListedMessage }): JSX.Element {
  const { id, status, attempts, createdAt, runAt, json, error } = message;
  const input = { queue, status, id };
  const confirm = { question: `Delete message ${id}?`, consequence: 'It cannot be undone.' };
  return (
    <li>
      <div class="heading">
        <div>
          <strong>Message {id}</strong>
          <p class="quiet">
            Pushed <When at={createdAt} />, with {plural(attempts, 'attempt')} so far
            {runAt && `; due in ${age(new Date(runAt).getTime() - Date.now())}`}
          </p>
        </div>
        <div class="buttons">
          {status === 'failed' && (
            <Verb label="Retry" of={`message ${id}`} name="retryMessages" input={{ queue, id }} />
          )}
          {status !== 'running' && (
            <Verb label="Delete" of={`message ${id}`} name="purge" input={input} confirm={confirm} />
          )}
        </div>
      </div>
      <Output text={json} />
      {error && (
        <>
          <p class="quiet">Its last error:</p>
          <Output text={error} />
        </>
      )}
    </li>
  );
}
