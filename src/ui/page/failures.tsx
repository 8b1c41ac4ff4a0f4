import type { JSX } from 'preact';
import type { Failure } from '../../inspect/failures.js';
import type { Status } from '../../inspect/status.js';
import { printable } from '../../support/text.js';
import { Verb } from './actions.js';
import { useView } from './api.js';
import { linkToRule } from './route.js';
import { useLimit } from './table.js';
import { Output, PathLink, When } from './text.js';

export function Failures({ status }: { status: Status }): JSX.Element {
  return (
    <>
      <h1>Failures</h1>
      <FailureList status={status} />
    </>
  );
}

export function FailureList({ status, of }: { status: Status; of?: { rule: string; shareId: string } }): JSX.Element {
  const { limit, shown, more } = useLimit();
  const { data } = useView('failures', { ...of, limit });
  if (!data) return <p class="none">Reading…</p>;
  if (data.length === 0) return <p class="none">No rule has a failure.</p>;
  return (
    <>
      <ul class="card items" aria-label="Failures">
        {shown(data).map((failure) => (
          <Item
            key={JSON.stringify([failure.rule, failure.kind, failure.sharePath, failure.at])}
            status={status}
            failure={failure}
          />
        ))}
      </ul>
      {more(data)}
    </>
  );
}

function Item({ status, failure }: { status: Status; failure: Failure }): JSX.Element {
  const { rule, shareId, kind, path, sharePath, movedTo, error, host, at } = failure;
  const ruleId = status.rules.find((each) => each.name === rule && each.shareId === shareId)?.id ?? 0;
  const confirm = {
    question: `Dismiss the failure of ${path}?`,
    consequence: 'It stops counting, and files that wait behind it go on. The file stays where it is.',
  };
  return (
    <li>
      <div class="heading">
        <div>
          <PathLink path={path} />
          <p class="quiet">
            {kind === 'alert' ? 'Its alert failed' : 'Failed'} in <a href={linkToRule(ruleId)}>{printable(rule)}</a>{' '}
            <When at={at} />
            {host && ` on ${printable(host)}`}
            {movedTo && (
              <>
                , and moved to <PathLink path={movedTo} />
              </>
            )}
          </p>
        </div>
        {/* A failure that is about no one file is retried or dismissed with the rest of its rule's. */}
        {sharePath !== null && (
          <div class="buttons">
            <Verb label="Retry" of={path} name="retry" input={{ rule, shareId, path: sharePath }} />
            <Verb
              label="Dismiss"
              of={path}
              name="dismiss"
              input={{ rule, shareId, path: sharePath }}
              confirm={confirm}
            />
          </div>
        )}
      </div>
      <Output text={error} />
    </li>
  );
}
