import { AsyncLocalStorage } from 'node:async_hooks';
import type { Key } from '../share/key.js';
import { isRunning, valuesOfVariable } from '../support/command/process-tree.js';

export const HELD_VARIABLE = 'PATHLOCK_HELD';

/** A lock that the running code is inside of, in this process or in an ancestor. */
export interface OuterLock {
  key: Key;
  /** What calls inside lock instead of `key`. They pass the outer lock, and still take turns among themselves. */
  innerKey: Key;
  shared: boolean;
  /** Held for a rewrite in progress, which any other write to the file would undo. */
  rewriting: boolean;
  backendPid: number;
  ownerPid: number;
  /** The start of the id of the database that granted it. An earlier release does not pass it on. */
  databaseTag: string | undefined;
  /** A key that is locked for just as long. Without it, a later holder on the same session would pass for this one. */
  proofKey?: string | undefined;
  /** Present in the process that holds it. */
  owner?: {
    readonly database: object;
    readonly released: boolean;
    readonly lost: Error | undefined;
    readonly signal: AbortSignal;
    retain(): () => void;
  };
}

/** A function, so that code that never nests never pays for the list. Innermost first. */
export type Scope = () => OuterLock[];

interface Nesting {
  scope: AsyncLocalStorage<Scope>;
  inherited: OuterLock[];
  /** Scopes that code may still be running in. */
  open: number;
}

/** On the global object, since a rule's module may import another copy of pathlock than the agent that runs it. */
function nesting(): Nesting {
  const registry = globalThis as Record<symbol, Nesting | undefined>;
  return (registry[REGISTRY_KEY] ??= {
    scope: new AsyncLocalStorage(),
    open: 0,
    inherited: parseHeld(process.env[HELD_VARIABLE] ?? ''),
  });
}

const REGISTRY_KEY = Symbol.for('pathlock.nesting.1');
const NONE: OuterLock[] = [];

/** The locks around the calling code. A timer or a daemon may outlast the lock that it began under. */
export function outerLocks(): OuterLock[] {
  const { scope, inherited } = nesting();
  const locks = scope.getStore()?.() ?? inherited;
  return locks.length === 0
    ? NONE
    : locks.filter(({ owner, ownerPid }) => (owner ? !owner.released : isRunning(ownerPid)));
}

/** Whether the calling code relies on an exclusive lock that this process was started inside of, and that has ended. */
export function hasOutlivedLock(): boolean {
  const { inherited } = nesting();
  return inherited.some(({ shared, ownerPid }) => !shared && !isRunning(ownerPid)) && outerLocks().length === 0;
}

/** Those that this process was started inside of. */
export function inheritedLocks(): OuterLock[] {
  return nesting().inherited.filter(({ ownerPid }) => isRunning(ownerPid));
}

/** For work whose callbacks may go on using the locks after it has returned. */
export function runInScope<T>(scope: Scope, work: () => T): T {
  nesting().open = Infinity;
  return nesting().scope.run(scope, work);
}

/**
 * For an update's function, whose scope ends with it. Following async context slows every promise in the process, so
 * that stops when it can, though not between the functions of one batch: starting it again is slow too.
 */
export function runInBriefScope<T>(locks: Scope, enclosingLocks: OuterLock[], work: () => T): T {
  const state = nesting();
  let isOpen = true;
  const close = (): void => {
    isOpen = false;
    process.nextTick(() => --state.open === 0 && state.scope.disable());
  };
  let result: T | undefined;
  state.open++;
  try {
    return (result = state.scope.run(() => (isOpen ? [...locks(), ...enclosingLocks] : enclosingLocks), work));
  } finally {
    if (result instanceof Promise) result.then(close, close);
    else close();
  }
}

/** The variable that puts a child process inside these locks. */
export function heldEnvironment(locks: OuterLock[]): Record<string, string> {
  const entries = locks.map(({ key, innerKey, shared, rewriting, backendPid, ownerPid, databaseTag, proofKey }) =>
    [key, innerKey, rewriting ? 'r' : shared ? 's' : 'x', backendPid, ownerPid, databaseTag, proofKey ?? []]
      .flat()
      .join(':'),
  );
  return { [HELD_VARIABLE]: entries.join() };
}

/** The processes on this host that run a command under a lock from a certain database. */
export function localHoldersThrough(databaseId: string): number[] {
  const locks = valuesOfVariable(HELD_VARIABLE).flatMap(parseHeld);
  const theirs = locks.filter(({ databaseTag }) => databaseTag !== undefined && databaseId.startsWith(databaseTag));
  return [...new Set(theirs.map(({ ownerPid }) => ownerPid))].filter(isRunning);
}

export function parseHeld(text: string): OuterLock[] {
  return [
    ...text.matchAll(/([0-9a-f]{16}):([0-9a-f]{16}):([rsx]):(\d+):([1-9]\d*)(?::([0-9a-f]{8}))?(?::([0-9a-f]{16}))?/g),
  ].map(([, key, innerKey, mode, backendPid, ownerPid, databaseTag, proofKey]) => ({
    key: key!,
    innerKey: innerKey!,
    shared: mode === 's',
    rewriting: mode === 'r',
    backendPid: Number(backendPid),
    ownerPid: Number(ownerPid),
    databaseTag,
    proofKey,
  }));
}
