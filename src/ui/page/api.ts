import { useEffect, useState } from 'preact/hooks';
import type { ProblemDetails } from '../../api/problems.js';
import type { Request, verbs, views } from '../requests.js';

type Views = typeof views;
export type Verbs = typeof verbs;
export type InputOf<R> = R extends Request<infer Input, unknown> ? Input : never;
type OutputOf<R> = R extends Request<never, infer Output> ? Output : never;

/** What went wrong, in the server's words or, if that cannot be reached, in the page's. */
export class Trouble extends Error {
  readonly code: string;
  readonly hint: string;

  constructor({ code, detail, hint }: { code: string; detail: string; hint: string }) {
    super(detail);
    this.code = code;
    this.hint = hint;
  }
}

export interface Reading<T> {
  /** The last answer. It stays while there is trouble. */
  data?: T;
  at?: Date;
  trouble?: Trouble;
}

const EVERY_MS = 2000;
const SLOW_MS = 5000;
const SLOW = {
  code: 'SLOW',
  detail: 'it has not answered for several seconds',
  hint: 'It may be overloaded, or cut off.',
};

const token = new URLSearchParams(location.search).get('token');
/** Tells every view to read again, after a verb. */
const changes = new EventTarget();

async function call(method: string, name: string, input: string, signal?: AbortSignal): Promise<unknown> {
  const gone = {
    code: 'NO_SERVER',
    detail: 'it has stopped',
    hint: 'Start pathlock ui again, and open the address that it prints.',
  };
  const options = { method, signal, headers: { authorization: `Bearer ${token}` } };
  const response = await fetch(`/api/${name}?${new URLSearchParams({ input })}`, options).catch(() => undefined);
  if (!response || response.status === 401) throw new Trouble(gone);
  const body: unknown = await response.json().catch(() => Promise.reject(new Trouble(gone)));
  if (!response.ok) throw new Trouble(body as ProblemDetails);
  return body;
}

export async function act<Name extends keyof Verbs>(name: Name, input: InputOf<Verbs[Name]>): Promise<string[]> {
  try {
    return (await call('POST', name, JSON.stringify(input))) as string[];
  } finally {
    readAgain();
  }
}

export function readAgain(): void {
  changes.dispatchEvent(new Event('change'));
}

/** Reads a view, and again every two seconds while the page can be seen, unless it is not `live`. */
export function useView<Name extends keyof Views>(
  name: Name,
  input: InputOf<Views[Name]>,
  { live = true } = {},
): Reading<OutputOf<Views[Name]>> {
  type Result = Reading<OutputOf<Views[Name]>>;
  const text = JSON.stringify(input);
  // A longer list of the same things replaces the shorter one when it comes, so that the reader keeps their place.
  const subject = JSON.stringify({ ...input, limit: undefined });
  const [state, setState] = useState<Result & { subject?: string }>({});

  useEffect(() => {
    let timer: number | undefined;
    let current = new AbortController();
    const update = (change: Result): void =>
      setState((old) => ({ ...(old.subject === subject && old), ...change, subject }));
    const stop = (): void => (current.abort(), clearTimeout(timer));
    const read = async (): Promise<void> => {
      stop();
      const { signal } = (current = new AbortController());
      if (live) timer = window.setTimeout(() => update({ trouble: new Trouble(SLOW) }), SLOW_MS);
      const result = await call('GET', name, text, signal).then(
        (data) => ({ data, at: new Date(), trouble: undefined }) as Result,
        (trouble: Trouble) => ({ trouble }),
      );
      if (signal.aborted) return;
      clearTimeout(timer);
      update(result);
      if (live && !document.hidden) timer = window.setTimeout(() => void read(), EVERY_MS);
    };
    const listening = new AbortController();
    changes.addEventListener('change', () => void read(), listening);
    if (live) document.addEventListener('visibilitychange', () => void (document.hidden || read()), listening);
    void read();
    return () => (stop(), listening.abort());
  }, [name, text, subject, live]);

  return state.subject === subject ? state : {};
}
