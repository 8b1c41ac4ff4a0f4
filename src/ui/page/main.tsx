import { type JSX, render } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import type { Status } from '../../inspect/status.js';
import { printable } from '../../support/text.js';
import { Actions } from './actions.js';
import { type Reading, useView } from './api.js';
import { Failures } from './failures.js';
import { Agents, Locks } from './hosts.js';
import { countFailures, Overview } from './overview.js';
import { Queue, Queues } from './queues.js';
import { linkTo, type Route, useRoute, type ViewName } from './route.js';
import { Rule, Rules } from './rules.js';
import { count, sentence } from './text.js';
import { Why, WhyBox } from './why.js';

const SECTIONS: [ViewName, string][] = [
  ['overview', 'Overview'],
  ['rules', 'Rules'],
  ['failures', 'Failures'],
  ['queues', 'Queues'],
  ['locks', 'Locks'],
  ['agents', 'Agents'],
];

function App(): JSX.Element {
  const route = useRoute();
  const reading = useView('status', {});
  const { data: status, trouble } = reading;
  const main = useRef<HTMLElement>(null);
  const problems = status?.warnings.length ?? 0;
  const badges: Partial<Record<ViewName, number>> = {
    overview: problems,
    failures: status ? countFailures(status) : 0,
  };
  const place = `${route.view}?${route.parameters}`;
  const firstPlace = useRef<string | undefined>(place);

  useEffect(
    () => void (document.title = `${trouble ? '(away) ' : problems > 0 ? `(${problems}) ` : ''}pathlock`),
    [trouble, problems],
  );
  // The link that was followed may be gone, so the keyboard carries on from the top of the new view.
  useEffect(() => {
    if (firstPlace.current === place) return;
    firstPlace.current = undefined;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [place]);

  return (
    <Actions>
      <header>
        <span class="brand">pathlock</span>
        <nav class="tabs" aria-label="Views">
          {SECTIONS.map(([view, label]) => (
            <a href={linkTo(view)} aria-current={[route.view, `${route.view}s`].includes(view) && 'page'}>
              {label} {Boolean(badges[view]) && <span class="badge bad">{count(badges[view]!)}</span>}
            </a>
          ))}
        </nav>
        <WhyBox />
      </header>
      <Outage reading={reading} />
      <main ref={main} tabIndex={-1} class={trouble && 'outdated'}>
        {status ? <View key={place} route={route} status={status} /> : !trouble && <p class="none">Reading…</p>}
      </main>
      {status && (
        <footer class="quiet">
          The database is {printable(status.database)}. Read at {reading.at?.toLocaleTimeString()}.
        </footer>
      )}
    </Actions>
  );
}

function View({ route: { view, parameters }, status }: { route: Route; status: Status }): JSX.Element {
  const given = (name: string): string => parameters.get(name) ?? '';
  switch (view as ViewName) {
    case 'rules':
      return <Rules status={status} />;
    case 'rule':
      return <Rule status={status} id={Number(given('id'))} />;
    case 'failures':
      return <Failures status={status} />;
    case 'queues':
      return <Queues status={status} />;
    case 'queue':
      return <Queue status={status} name={given('name')} tab={given('status')} />;
    case 'locks':
      return <Locks status={status} />;
    case 'agents':
      return <Agents status={status} />;
    case 'why':
      return <Why path={given('path')} />;
    default:
      return <Overview status={status} />;
  }
}

function Outage({ reading: { trouble, at } }: { reading: Reading<Status> }): JSX.Element | null {
  if (!trouble) return null;
  const headings: Record<string, string> = {
    NO_SERVER: 'This page has lost its server.',
    DATABASE_UNREACHABLE: 'The database is away.',
    SLOW: 'The database may be away.',
  };
  return (
    <p class="outage" role="alert">
      <strong>{headings[trouble.code] ?? 'The database cannot be used.'}</strong> {sentence(trouble.message)}{' '}
      {printable(trouble.hint)}
      {at && ` What you see is from ${at.toLocaleTimeString()}.`}
    </p>
  );
}

render(<App />, document.body.appendChild(document.createElement('div')));
