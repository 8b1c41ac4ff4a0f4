import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { Problem } from '../../inspect/problems.js';
import { printable } from '../../support/text.js';
import { linkTo, linkToRule } from './route.js';
import { count } from './text.js';

const FIRST_PROBLEMS = 8;

export function Problems({
  problems,
  hasLinks = false,
}: {
  problems: Problem[];
  hasLinks?: boolean;
}): JSX.Element | null {
  const [showsAll, setShowsAll] = useState(false);
  const shown = showsAll ? problems : problems.slice(0, FIRST_PROBLEMS);
  if (problems.length === 0) return null;
  return (
    <>
      <ul class="card problems" aria-label="Problems">
        {shown.map((problem) => {
          const { kind, isSerious, text, cure } = problem;
          const [words, command] = printable(cure).split(/(?<=run:) (?=pathlock )/);
          return (
            <li>
              <span class={`badge ${isSerious ? 'bad' : 'warn'}`}>{kind}</span>
              <div>
                {hasLinks ? <a href={linkOf(problem)}>{printable(text)}</a> : <strong>{printable(text)}</strong>}
                <p class="quiet">
                  {words} {command && <code>{command}</code>}
                </p>
              </div>
            </li>
          );
        })}
      </ul>
      {shown.length < problems.length && (
        <button class="more" onClick={() => setShowsAll(true)}>
          Show all {count(problems.length)}
        </button>
      )}
    </>
  );
}

function linkOf({ kind, ruleId, queue }: Problem): string {
  if (ruleId !== undefined) return linkToRule(ruleId);
  if (queue !== undefined) return linkTo('queue', { name: queue, status: kind === 'failures' ? 'failed' : 'pending' });
  return linkTo(kind === 'periodic job' ? 'locks' : 'agents');
}
