import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { useView } from './api.js';
import { age, count } from './text.js';

const RANGES = [
  { name: 'Last hour', steps: 60, stepMinutes: 1, per: 'a minute' },
  { name: 'Last day', steps: 48, stepMinutes: 30, per: 'in half an hour' },
];

/** The jobs that have ended, as stacked bars: for one rule, or for all. */
export function Throughput({ ruleId }: { ruleId?: number }): JSX.Element {
  const [range, setRange] = useState(RANGES[0]!);
  const { steps, stepMinutes } = range;
  const { data = [] } = useView('activity', { ruleId, steps, stepMinutes });
  const peak = Math.max(0, ...data.map(({ succeeded, failed }) => succeeded + failed));
  const total = (outcome: 'succeeded' | 'failed'): string => count(data.reduce((sum, step) => sum + step[outcome], 0));
  // One failure among thousands of successes must still be seen.
  const heightOf = (jobs: number): number => (jobs === 0 ? 0 : Math.max((96 * jobs) / peak, 3));
  const agoAt = (stepsAgo: number): string => (stepsAgo === 0 ? 'now' : `${age(stepsAgo * stepMinutes * 60_000)} ago`);
  return (
    <section>
      <div class="heading">
        <h2>Throughput</h2>
        <div class="buttons">
          {RANGES.map((each) => (
            <button aria-pressed={each === range} onClick={() => setRange(each)}>
              {each.name}
            </button>
          ))}
        </div>
      </div>
      <figure class="card">
        <figcaption>
          <span class="key succeeded">{total('succeeded')} succeeded</span>
          <span class="key failed">{total('failed')} failed</span>
          <span class="quiet">
            at most {count(peak)} {range.per}
          </span>
        </figcaption>
        <svg
          viewBox={`0 0 ${steps} 100`}
          preserveAspectRatio="none"
          role="img"
          aria-label={`Jobs that ended. ${range.name}.`}
        >
          {data.map(({ succeeded, failed }, index) => (
            <g>
              <title>{`${agoAt(steps - 1 - index)}: ${count(succeeded)} succeeded, ${count(failed)} failed`}</title>
              <rect class="slot" x={index} width={1} y={0} height={100} />
              <rect
                class="succeeded"
                x={index + 0.12}
                width={0.76}
                y={100 - heightOf(succeeded)}
                height={heightOf(succeeded)}
              />
              <rect
                class="failed"
                x={index + 0.12}
                width={0.76}
                y={100 - heightOf(succeeded) - heightOf(failed)}
                height={heightOf(failed)}
              />
            </g>
          ))}
        </svg>
        <div class="axis quiet">
          {[steps, steps / 2, 0].map((stepsAgo) => (
            <span>{agoAt(stepsAgo)}</span>
          ))}
        </div>
      </figure>
    </section>
  );
}
