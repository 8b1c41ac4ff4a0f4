import path from 'node:path';
import type { RuleConfig } from '../config/config.js';
import type { OpenShare } from '../files/open-share.js';
import type { ShareReport } from '../rules/presence.js';
import { Rule } from '../rules/rule.js';
import type { Runtime } from '../runtime/runtime.js';
import { relativeTo } from '../share/paths.js';
import { explain, hasCode, PathlockError } from '../support/errors.js';
import { formatDuration } from '../support/format-duration.js';
import { now, pause } from '../support/time.js';

/** A share that takes longer than this to answer is reported as hung, and does not hold up the others. */
const HUNG_AFTER_MS = 3000;

/** A share that answers, with the rules that watch it. */
export interface LiveShare {
  share: OpenShare;
  rules: Rule[];
}

export interface Survey {
  live: LiveShare[];
  troubles: (ShareReport & { error: unknown })[];
}

/** Finds the shares that a config's rules lie in, and which of them can be worked on now. */
export class Shares {
  readonly #runtime: Runtime;
  readonly #byWatched = new Map<string, OpenShare>();
  readonly #resolved = new WeakMap<RuleConfig, Rule>();
  /** The probe in progress for each path. A hung path gets no second one. */
  readonly #asked = new Map<string, { since: number; answer: Promise<unknown> }>();

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  async survey(configs: RuleConfig[], timeoutMs = HUNG_AFTER_MS): Promise<Survey> {
    const survey: Survey = { live: [], troubles: [] };
    const note = (root: string, error: unknown): void => {
      const isHung = hasCode(error, 'SHARE_HUNG');
      if (!isHung && !hasCode(error, 'NOT_A_SHARE', 'CANNOT_OPEN')) throw error;
      survey.troubles.push({ root, state: isHung ? 'hung' : 'down', detail: explain(error), error });
    };
    const byShare = new Map<OpenShare, RuleConfig[]>();
    for (const config of configs) {
      if (survey.troubles.some(({ root }) => root === config.watch)) continue;
      try {
        const share = await this.#shareFor(config.watch, timeoutMs);
        byShare.set(share, [...(byShare.get(share) ?? []), config]);
      } catch (error) {
        note(config.watch, error);
      }
    }
    await Promise.all(
      [...byShare].map(async ([share, own]) => {
        try {
          await this.#ask(share.info.root, timeoutMs, () => this.#runtime.check(share)).catch((error: unknown) => {
            const isOnlyBusy = hasCode(error, 'SHARE_HUNG') && now() - share.tree.fs.answeredAt < timeoutMs;
            if (!isOnlyBusy) throw error;
          });
          survey.live.push({ share, rules: await Promise.all(own.map((config) => this.#resolve(config, share))) });
        } catch (error) {
          note(share.info.root, error);
        }
      }),
    );
    return survey;
  }

  async #resolve(config: RuleConfig, share: OpenShare): Promise<Rule> {
    const rule = this.#resolved.get(config) ?? (await Rule.resolve(config, share));
    this.#resolved.set(config, rule);
    return rule;
  }

  async #shareFor(watch: string, timeoutMs: number): Promise<OpenShare> {
    let share =
      this.#byWatched.get(watch) ??
      [...this.#byWatched.values()].find(({ info }) => relativeTo(info.root, path.resolve(watch)) !== undefined);
    // A database that is slow to answer must not pass for a hung share.
    if (!share) await this.#runtime.locks.connect();
    share ??= await this.#ask(watch, timeoutMs, () => this.#runtime.open(watch));
    this.#byWatched.set(watch, share);
    return share;
  }

  async #ask<T>(place: string, timeoutMs: number, question: () => Promise<T>): Promise<T> {
    const asked = this.#asked.get(place) ?? {
      since: now(),
      answer: question().finally(() => this.#asked.delete(place)),
    };
    this.#asked.set(place, asked);
    const answered = new AbortController();
    const tooLong = pause(asked.since + timeoutMs - now(), answered.signal).then(() => {
      throw new PathlockError('SHARE_HUNG', `${place} has not answered for ${formatDuration(now() - asked.since)}`, {
        hint: 'Check the mount and its file server.',
        path: place,
      });
    });
    return Promise.race([asked.answer as Promise<T>, tooLong]).finally(() => answered.abort());
  }
}
