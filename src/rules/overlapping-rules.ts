import { Selector } from '../config/selection.js';
import type { Database } from '../db/database.js';
import { relativeTo } from '../share/paths.js';
import type { HistoryRow, Outcome, HistorySnapshot } from './history.js';
import type { KnownRule } from './registry.js';
import { requeueSql } from './file-changes.js';

const ROWS = 'rule_id = any($1::int[]) and path = $2';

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
    if (this.#disposes)
      await this.#database.query(requeueSql('pathlock.history where rule_id = $1 and held'), [this.#own.id]);
    this.#definitions = definitions;
  }

  get #disposes(): boolean {
    return this.#own.selection.onSuccess !== 'keep' || this.#own.selection.onFailure !== 'keep';
  }

  /** What this rule and the others know of a file. */
  snapshot(path: string): Promise<HistorySnapshot[]> {
    const ids = [this.#own, ...this.#taking(path).filter(({ selection }) => !selection.batch)].map(({ id }) => id);
    return this.#database.query(
      `select rule_id, digest, rewritten, outcome, delivery from pathlock.history where ${ROWS}`,
      [ids, path],
    );
  }

  /**
   * Decides, under the file's lock, who moves or deletes a version that this rule has finished with. Nobody does before
   * all have had it, and a success does not take away what another rule has failed on. A move goes before a deletion.
   * Resolves to whether this rule does; if it falls to another, that one is woken.
   */
  async mayDispose(path: string, digest: string, outcome: Outcome): Promise<boolean> {
    const others = this.#taking(path).filter(({ selection }) => !selection.batch);
    if (others.length === 0) return true;
    if (this.#disposes)
      await this.#database.query(`update pathlock.history set held = true where ${ROWS}`, [[this.#own.id], path]);
    const rows = await this.#database.query<HistoryRow & { id: number }>(
      {
        name: 'siblings',
        text: `select rule_id as id, digest, rewritten, outcome, intent from pathlock.history where ${ROWS}`,
      },
      [others.map(({ id }) => id), path],
    );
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
    if (disposer && disposer !== this.#own)
      await this.#database.query(requeueSql(`pathlock.history where ${ROWS}`), [[disposer.id], path]);
    return disposer === this.#own;
  }

  /**
   * Keeps a rewrite from triggering the rules that have already handled the file. It does no harm if the rewrite never lands.
   * The database says which rules there are, since one may have started a moment ago. A batch rule is not told: any
   * change to its folder calls for a run.
   */
  async announceRewrite(path: string, from: string, to: string): Promise<void> {
    const text = `
      update pathlock.history set digest = $4, rewritten = $5, owner = null
      where rule_id = any(array(select id from pathlock.rules where share_id = $1 and id <> $2 and selection->>'batch' = 'false'))
        and path = $3 and $4 in (digest, rewritten)`;
    await this.#database.query({ name: 'announce rewrite', text }, [this.#own.shareId, this.#own.id, path, from, to]);
  }

  /** Makes the other rules forget a removed file, so that the same content at this path is a new delivery to them too. */
  async announceRemoval(path: string): Promise<void> {
    const ids = this.#taking(path).flatMap(({ id, selection }) => (selection.batch ? [] : id));
    if (ids.length === 0) return;
    await this.#database.query(
      `update pathlock.history
       set digest = null, rewritten = null, outcome = null, error = null, failures = null, held = false,
           delivery = gen_random_uuid(), owner = null
       where ${ROWS}`,
      [ids, path],
    );
  }

  /** Keeps this rule from taking a file that it is about to write among its own inputs. */
  async announceOwnOutput(path: string, digest: string): Promise<void> {
    await this.#database.query(
      `insert into pathlock.history (rule_id, path, rewritten, outcome) values ($1, $2, $3, 'skipped')
       on conflict (rule_id, path) do update set rewritten = excluded.rewritten, outcome = excluded.outcome, error = null, owner = null`,
      [this.#own.id, path, digest],
    );
  }

  #taking(path: string): KnownRule[] {
    return this.#others.flatMap(({ rule, selector }) => {
      const relative = relativeTo(rule.selection.watch, path);
      return relative && !selector.whyNotSelected(relative) ? rule : [];
    });
  }
}
