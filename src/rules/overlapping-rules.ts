import { hash } from 'node:crypto';
import { Selector } from '../config/selection.js';
import type { Database } from '../db/database.js';
import { areNested, relativeTo } from '../share/paths.js';
import { describeWaitFor } from './absent-rules.js';
import * as history from './history/across-rules.js';
import type { HistoryEntry } from './history/entry.js';
import type { HistorySnapshot, Outcome } from './history/row.js';
import { WAITING } from './jobs.js';
import type { KnownRule } from './registry.js';

interface RunningRule {
  rule: KnownRule;
  selector: () => Selector;
  /** No live agent runs it. */
  isAbsent: boolean;
}

/** The rules that are running on a share, on any host. All its rules here share one of these. */
export class RunningRules {
  readonly all: RunningRule[];
  /** Differs when any of them does. */
  readonly digest: string;

  constructor(rules: KnownRule[], absent: Set<number>) {
    this.digest = hash('sha256', JSON.stringify(rules.map(({ id, selection }) => [id, selection, absent.has(id)])));
    this.all = rules.map((rule) => {
      let selector: Selector | undefined;
      return { rule, isAbsent: absent.has(rule.id), selector: () => (selector ??= new Selector(rule.selection)) };
    });
  }
}

/** Coordinates one rule with the other running rules that take the same files, on any host. */
export class OverlappingRules {
  readonly #database: Database;
  readonly #own: KnownRule;
  #others: RunningRule[] = [];
  #knownDigest = '';

  constructor(database: Database, own: KnownRule) {
    this.#database = database;
    this.#own = own;
  }

  /** When the other rules change, the files that were held for them are looked at again. */
  async update({ all, digest }: RunningRules): Promise<void> {
    if (digest === this.#knownDigest) return;
    const {
      id,
      selection: { watch, unit },
    } = this.#own;
    this.#others = all.filter(
      ({ rule }) => rule.id !== id && rule.selection.unit === unit && areNested(watch, rule.selection.watch),
    );
    if (this.#disposes) await history.requeueHeld(this.#database, id);
    this.#knownDigest = digest;
  }

  get #disposes(): boolean {
    return this.#own.selection.onSuccess !== 'keep' || this.#own.selection.onFailure !== 'keep';
  }

  /** What this rule and the others know of a file. */
  async snapshot(entry: HistoryEntry): Promise<HistorySnapshot[]> {
    const ids = this.#taking(entry.path).flatMap(({ id, selection }) => (selection.batch ? [] : id));
    const theirs = ids.length > 0 ? await history.readSnapshots(this.#database, ids, entry.path) : [];
    return [entry.snapshot(this.#own.id), ...theirs];
  }

  /**
   * Decides, under the file's lock, who moves or deletes a version that this rule has finished with. Nobody does before
   * all have had it, and a success does not take away what another rule has failed on. A move goes before a deletion.
   * Resolves to whether this rule does; if it falls to another, that one is woken.
   */
  async mayDispose(
    path: string,
    digest: string,
    outcome: Outcome,
    onLongWait: (reason: string) => void,
  ): Promise<boolean> {
    const others = this.#taking(path).filter(({ selection }) => !selection.batch);
    if (others.length === 0) return true;
    if (this.#disposes) await history.markHeld(this.#database, this.#own.id, path);
    const ids = others.map(({ id }) => id);
    const rows = await history.readRows(this.#database, ids, path);
    const finished = rows.filter((row) => !row.intent && (row.digest === digest || row.rewritten === digest));
    const awaited = this.#others.filter(
      ({ rule }) => ids.includes(rule.id) && !finished.some(({ id }) => id === rule.id),
    );
    const absent = awaited.flatMap(({ rule, isAbsent }) => (isAbsent ? rule.name : []));
    if (absent.length > 0 && this.#disposes) onLongWait(`${WAITING} ${describeWaitFor(absent)}`);
    if (finished.length < others.length) return false;

    const all = [
      { rule: this.#own, outcome },
      ...others.map((rule) => ({ rule, outcome: finished.find(({ id }) => id === rule.id)?.outcome })),
    ];
    const deciding = all.some((each) => each.outcome === 'failed') ? 'failed' : 'succeeded';
    const wants = (kind: string): KnownRule | undefined =>
      all.find(
        (each) =>
          each.outcome === deciding && each.rule.selection[deciding === 'failed' ? 'onFailure' : 'onSuccess'] === kind,
      )?.rule;
    const disposer = wants('move') ?? wants('delete');
    if (disposer && disposer !== this.#own) await history.requeue(this.#database, disposer.id, path);
    return disposer === this.#own;
  }

  /**
   * Keeps a rewrite from triggering the rules that have already handled the file. It does no harm if the rewrite never lands.
   * A batch rule is not told: any change to its folder calls for a run.
   */
  async announceRewrite(path: string, from: string, to: { digest: string; bytes: number }): Promise<void> {
    await history.noteRewrite(this.#database, this.#own, path, from, to);
  }

  /** Makes the other rules forget a removed file, so that the same content at this path is a new delivery to them too. */
  async announceRemoval(path: string): Promise<void> {
    const ids = this.#taking(path).flatMap(({ id, selection }) => (selection.batch ? [] : id));
    if (ids.length > 0) await history.forgetFile(this.#database, ids, path);
  }

  /** Keeps this rule from taking a file that it is about to write among its own inputs. */
  async announceOwnOutput(path: string, digest: string): Promise<void> {
    await history.noteOwnOutput(this.#database, this.#own.id, path, digest);
  }

  #taking(path: string): KnownRule[] {
    return this.#others.flatMap(({ rule, selector }) => {
      const relative = relativeTo(rule.selection.watch, path);
      return relative && !selector().whyNotSelected(relative) ? rule : [];
    });
  }
}
