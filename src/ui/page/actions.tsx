import { type ComponentChildren, createContext, type JSX } from 'preact';
import { useContext, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { printable } from '../../support/text.js';
import { act, type InputOf, type Trouble, type Verbs } from './api.js';
import { sentence, TroubleNote } from './text.js';

interface Confirmation {
  question: string;
  consequence: string;
}

interface Action {
  label: string;
  run: () => Promise<string[]>;
  confirm?: Confirmation | undefined;
  /** What to offer if the server refuses it because of a doubt that a person can settle. */
  runForced?: (() => Promise<string[]>) | undefined;
}

const Start = createContext<(action: Action) => Promise<void>>(() => Promise.resolve());

interface VerbProps<Name extends keyof Verbs> {
  label: string;
  /** What it is for, for those who hear the button without its row. */
  of: string;
  name: Name;
  input: InputOf<Verbs[Name]>;
  forced?: InputOf<Verbs[Name]>;
  confirm?: Confirmation;
}

export function Verb<Name extends keyof Verbs>({
  label,
  of,
  name,
  input,
  forced,
  confirm,
}: VerbProps<Name>): JSX.Element {
  const start = useContext(Start);
  const [isBusy, setBusy] = useState(false);
  const press = (): void => {
    if (isBusy) return;
    setBusy(true);
    void start({ label, confirm, run: () => act(name, input), runForced: forced && (() => act(name, forced)) }).finally(
      () => setBusy(false),
    );
  };
  // A disabled button would lose the keyboard's focus.
  return (
    <button aria-label={`${label}: ${printable(of)}`} aria-disabled={isBusy} onClick={press}>
      {label}
      {confirm && '…'}
    </button>
  );
}

/** Asks before the verbs that need it, and tells what each has done. A question outlives its row, which an update may remove. */
export function Actions({ children }: { children: ComponentChildren }): JSX.Element {
  const [asking, setAsking] = useState<Action & { answer: (isConfirmed: boolean) => void }>();
  const [outcome, setOutcome] = useState<{ told?: string[]; trouble?: Trouble }>();
  const start = async (action: Action): Promise<void> => {
    if (action.confirm && !(await new Promise<boolean>((answer) => setAsking({ ...action, answer })))) return;
    setOutcome({ told: ['working on it'] });
    try {
      setOutcome({ told: await action.run() });
    } catch (error) {
      const trouble = error as Trouble;
      if (!action.runForced || trouble.code !== 'CONFLICT') return setOutcome({ trouble });
      setOutcome(undefined);
      const confirm = { question: sentence(trouble.message), consequence: action.confirm?.consequence ?? '' };
      await start({ label: `${action.label} anyway`, confirm, run: action.runForced });
    }
  };
  return (
    <Start.Provider value={start}>
      {children}
      {asking && <Question {...asking} answer={(isConfirmed) => (setAsking(undefined), asking.answer(isConfirmed))} />}
      <div class={outcome ? 'outcome shown' : 'outcome'} role="status">
        {outcome?.told && <p class="notice">{outcome.told.map(sentence).join(' ')}</p>}
        {outcome?.trouble && <TroubleNote trouble={outcome.trouble} />}
        {outcome && <button onClick={() => setOutcome(undefined)}>Close</button>}
      </div>
    </Start.Provider>
  );
}

function Question({ label, confirm, answer }: Action & { answer: (isConfirmed: boolean) => void }): JSX.Element {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} aria-labelledby="question" onClose={() => answer(dialog.current?.returnValue === 'yes')}>
      <h2 id="question">{printable(confirm!.question)}</h2>
      <p>{confirm!.consequence}</p>
      <div class="buttons">
        <button autofocus onClick={() => dialog.current?.close()}>
          Go back
        </button>
        <button class="danger" onClick={() => dialog.current?.close('yes')}>
          {label}
        </button>
      </div>
    </dialog>
  );
}
