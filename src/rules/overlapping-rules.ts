import { Selector } from '../config/selection.js';
import type { Database } from '../db/database.js';
import { relativeTo } from '../share/paths.js';
import * as history from './history/across-rules.js';
import type { HistorySnapshot, Outcome } from './history/entry.js';
import type { KnownRule } from './registry.js';

/** Coordinates one rule with the other running rules that take the same files, on any host. */
export class OverlappingRules {
  readonly #database: Database;
  readonly #own: KnownRule;
  #others: { rule: KnownRule; selector: Selector }[] = [];
  #definitions = '';

  constructor(database: Database, own: KnownRule) {
    this.#database = database;
    this.#own = own;
  }

  /** When the other rules change, the files that were held for them are looked at again. */
  async update(running: KnownRule[]): Promise<void> {
    const others = running.filter(({ id, shareId }) => shareId === this.#own.shareId && id !== this.#own.id);
    const definitions = JSON.stringify(others.map(({ id, selection }) => [id, selection]));
    if (definitions === this.#definitions) return;
    this.#others = others.map((rule) => ({ rule, selector: new Selector(rule.selection) }));
    if (this.#disposes) await history.requeueHeld(this.#database, this.#own.id);
    this.#definitions = definitions;
  }

  get #disposes(): boolean {
    return this.#own.selection.onSuccess !== 'keep' || this.#own.selection.onFailure !== 'keep';
  }

  /** What this rule and the others know of a file. */
  snapshot(path: string): Promise<HistorySnapshot[]> {
    const ids = [this.#own, ...this.#taking(path).filter(({ selection }) => !selection.batch)].map(({ id }) => id);
    return history.readSnapshots(this.#database, ids, path);
  }

  /**
   * Decides, under the file's lock, who moves or deletes a version that this rule has finished with. Nobody does before
   * all have had it, and a success does not take away what another rule has failed on. A move goes before a deletion.
   * Resolves to whether this rule does; if it falls to another, that one is woken.
   */
  async mayDispose(path: string, digest: string, outcome: Outcome): Promise<boolean> {
    const others = this.#taking(path).filter(({ selection }) => !selection.batch);
    if (others.length === 0) return true;
    if (this.#disposes) await history.markHeld(this.#database, this.#own.id, path);
    const ids = others.map(({ id }) => id);
    const rows = await history.readRows(this.#database, ids, path);
    const finished = rows.filter((row) => !row.intent && (row.digest === digest || row.rewritten === digest));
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
  async announceRewrite(path: string, from: string, to: string): Promise<void> {
    await history.noteRewrite(this.#database, this.#own, path, [from, to]);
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
      return relative && !selector.whyNotSelected(relative) ? rule : [];
    });
  }
}
