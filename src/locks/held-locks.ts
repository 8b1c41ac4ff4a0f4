import { randomUUID } from 'node:crypto';
import type { Database } from '../db/database.js';
import type { Session } from '../db/session.js';
import { hashKey, type Key } from '../share/key.js';
import { ignore } from '../support/async.js';
import type { Lease } from '../support/command/guard.js';
import { PathlockError } from '../support/errors.js';
import { now, pause } from '../support/time.js';
import { isHeldBy } from './holders.js';
import type { OuterLock } from './nesting.js';
import type { Grant, LockTarget } from './types.js';

export interface HeldKey {
  target: LockTarget;
  /** The lock that this one is nested in. The grant is then for that lock's inner key. */
  outer: OuterLock | undefined;
  grant: Grant;
}

/** A set of locks that one caller holds. */
export class HeldLocks implements Lease {
  readonly leaseMs: number;
  readonly database: Database;
  readonly #keys: HeldKey[];
  readonly #shared: boolean;
  readonly #giveBack: () => Promise<void>;
  /** The holder, and each nested call that is still under way. */
  #users = 1;
  #released: Promise<void> | undefined;
  #loss: { controller: AbortController; stops: (() => void)[] } | undefined;
  #innerSalt: string | undefined;
  #outerLoss: PathlockError | undefined;
  #revocation: PathlockError | undefined;
  #outerWatch: NodeJS.Timeout | undefined;

  constructor(keys: HeldKey[], shared: boolean, database: Database, giveBack: () => Promise<void>) {
    this.#keys = keys;
    this.#shared = shared;
    this.database = database;
    this.leaseMs = database.leaseMs;
    this.#giveBack = giveBack;
  }

  get released(): boolean {
    return this.#released !== undefined;
  }

  get lost(): PathlockError | undefined {
    for (const { target, grant } of this.#keys) {
      const cause = grant.connection.session.lost;
      if (cause) return lockLost(target.path, cause);
    }
    return this.#outerLoss;
  }

  /** Aborts when any of the locks is lost. */
  get signal(): AbortSignal {
    if (!this.#loss) {
      const controller = new AbortController();
      const sessions = this.released ? [] : this.#sessions();
      if (this.#outerLoss) controller.abort(this.#outerLoss);
      this.#loss = { controller, stops: sessions.map((session) => session.onLoss(() => controller.abort(this.lost))) };
    }
    return this.#loss.controller.signal;
  }

  get slot(): number | undefined {
    return this.#keys.find(({ target }) => target.slot !== undefined)?.target.slot;
  }

  get isNested(): boolean {
    return this.#keys.some(({ outer }) => outer);
  }

  /** Whether another process has held one of them just before. */
  get hasWaited(): boolean {
    return this.#keys.some(({ grant }) => grant.waited);
  }

  /** Whether an unlock that has merely been sent is certain to come before this process's next try. */
  get unlocksInOrder(): boolean {
    return this.#keys.every(({ outer, grant }) => !outer && !grant.waited);
  }

  /** A holder from before a database restart may not have heard of it, and may still be at work. */
  outwaitEarlierHolders(signal: AbortSignal | undefined, giveUpAt = Infinity): Promise<void> | undefined {
    const until = this.#keys.reduce((latest, { grant }) => Math.max(latest, grant.connection.unsettledUntil), 0);
    if (until <= now()) return undefined;
    return pause(Math.min(until, giveUpAt) - now(), signal).then(() => {
      if (until <= giveUpAt || signal?.aborted) return;
      const { path } = this.#keys[0]!.target;
      throw new PathlockError('TIMEOUT', `${path} may still be in use by a holder from before the database restarted`, {
        hint: 'After a restart, a lock is granted only once a lease has passed. Wait longer.',
        path,
      });
    });
  }

  validUntil(): number {
    return this.#keys.reduce((soonest, { grant }) => Math.min(soonest, grant.connection.session.validUntil), Infinity);
  }

  whyLost(): PathlockError {
    const validUntil = ({ grant }: HeldKey): number => grant.connection.session.validUntil;
    const { target, grant } = this.#keys.reduce((soonest, key) =>
      validUntil(key) < validUntil(soonest) ? key : soonest,
    );
    return lockLost(target.path, grant.connection.session.whyOverdue());
  }

  sockets(): number[] {
    return this.#sessions().flatMap((session) => session.socketDescriptor ?? []);
  }

  /** Resolves once the database has shown that the locks still stand, or they are known to be lost. */
  async confirm(): Promise<void> {
    await Promise.all(this.#sessions().map((session) => session.confirmAlive().catch(() => session.destroy())));
  }

  /** The keys under which an earlier holder may have written to other paths. An enclosing lock has dealt with its own. */
  guardingKeys(): { all: Key[]; exclusive: Key[] } {
    const targets = this.#keys.flatMap(({ target, outer, grant }) => (!outer && grant.mayGuardPaths ? target : []));
    const exclusive = targets.filter(({ slot }) => !this.#shared || slot !== undefined);
    return { all: targets.map(({ key }) => key), exclusive: exclusive.map(({ key }) => key) };
  }

  isInsideRewriteOf(key: Key): boolean {
    return this.#keys.some(({ outer }) => outer?.key === key && outer.rewriting);
  }

  /** Asks the database whether the locks that these are nested in still stand, and `guards`, which are on other paths. */
  async confirmOuterLocks(guards: OuterLock[] = []): Promise<void> {
    const { target, grant } = this.#keys[0]!;
    const confirm = async (lock: OuterLock, path: string, isOurDatabase: boolean): Promise<void> => {
      const { key, backendPid, owner, proofKey } = lock;
      const { session } = grant.connection;
      const stands = async (): Promise<boolean> =>
        (await isHeldBy(session, key, backendPid)) && (proofKey === undefined || isHeldBy(session, proofKey));
      if (!owner?.lost && (!isOurDatabase || (await stands()))) return;
      this.#outerLoss = lockLost(path, 'the enclosing lock is no longer held');
      this.#loss?.controller.abort(this.#outerLoss);
      throw this.#outerLoss;
    };
    for (const { outer, target: nested } of this.#keys) if (outer) await confirm(outer, nested.path, true);
    for (const guard of guards) await confirm(guard, target.path, guard.databaseTag === this.database.tag);
  }

  /** Confirms the enclosing locks at intervals, for work that the fence does not cover. */
  watchOuterLocks(): void {
    this.#outerWatch = setInterval(() => void this.confirmOuterLocks().catch(ignore), this.leaseMs / 20).unref();
  }

  /** These locks, as code that runs inside them sees them. */
  asOuterLocks({ rewriting = false } = {}): OuterLock[] {
    this.#innerSalt ??= randomUUID();
    return this.#keys.map(({ target: { key }, outer, grant }) => ({
      key,
      innerKey: hashKey(`${this.#innerSalt}:${key}`),
      shared: this.#shared,
      rewriting: rewriting || (outer?.rewriting ?? false),
      backendPid: outer?.backendPid ?? grant.connection.session.pid,
      ownerPid: outer?.ownerPid ?? process.pid,
      databaseTag: this.database.tag,
      proofKey: outer?.proofKey,
      owner: this,
    }));
  }

  /** What calls inside these locks hold while they run. */
  innerTargets(): LockTarget[] {
    return this.asOuterLocks().map(({ innerKey }, index) => ({ key: innerKey, path: this.#keys[index]!.target.path }));
  }

  /** Keeps the locks past `release` until the returned function is called. */
  retain(): () => void {
    this.#users++;
    return () => void this.#leave().catch(ignore);
  }

  release(): Promise<void> {
    clearInterval(this.#outerWatch);
    if (!this.#released) this.#loss?.stops.forEach((stop) => stop());
    return (this.#released ??= this.#leave());
  }

  /** Takes the locks from their holder. The nested calls that are under way finish first. */
  revoke(why: string): void {
    this.#revocation = lockLost(this.#keys[0]!.target.path, why);
    this.release().catch(ignore);
  }

  #leave(): Promise<void> {
    if (--this.#users > 0) return Promise.resolve();
    this.#outerLoss ??= this.#revocation;
    if (this.#revocation) this.#loss?.controller.abort(this.#revocation);
    return this.#giveBack();
  }

  #sessions(): Session[] {
    return [...new Set(this.#keys.map(({ grant }) => grant.connection.session))];
  }
}

function lockLost(path: string, why: string | PathlockError): PathlockError {
  const cause = typeof why === 'string' ? undefined : why;
  return new PathlockError('LOCK_LOST', `lost the lock on ${path}: ${typeof why === 'string' ? why : why.message}`, {
    hint: `Someone else may hold it now. ${cause?.hint ?? 'Take it again, and start over.'}`,
    path,
    cause,
  });
}
