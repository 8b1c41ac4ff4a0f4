import path from 'node:path';
import type { RuleConfig } from '../config/config.js';
import { ioTimeoutMs } from '../config/environment.js';
import { Disk } from '../files/disk.js';
import { Mount, type MountServices } from '../files/mount.js';
import type { ShareReport } from '../rules/presence.js';
import { Rule } from '../rules/rule.js';
import { relativeTo } from '../share/paths.js';
import { explain, hasCode, PathlockError } from '../support/errors.js';
import { formatDuration, now, pause } from '../support/time.js';

/** A share that takes longer than this to answer is reported as hung, and does not hold up the others. */
const HUNG_AFTER_MS = 3000;

/** A share that answers, with the rules that watch it. */
export interface LiveShare {
  mount: Mount;
  rules: Rule[];
}

export interface Survey {
  live: LiveShare[];
  troubles: (ShareReport & { error: unknown })[];
}

/** Finds the shares that a config's rules lie in, and which of them can be worked on now. */
export class Shares {
  readonly #services: Omit<MountServices, 'disk'>;
  readonly #mounts = new Map<string, Mount>();
  /** The disks that look for watched folders' shares, while those are not there. */
  readonly #searching = new Map<string, Disk>();
  readonly #roots = new Map<string, string>();
  readonly #resolved = new WeakMap<RuleConfig, Rule>();
  /** At most one question is out to each place, however long it hangs. */
  readonly #asked = new Map<string, { since: number; answer: Promise<unknown> }>();

  constructor(services: Omit<MountServices, 'disk'>) {
    this.#services = services;
  }

  async survey(configs: RuleConfig[], patienceMs = HUNG_AFTER_MS): Promise<Survey> {
    const survey: Survey = { live: [], troubles: [] };
    const note = (root: string, error: unknown): void => {
      const isHung = hasCode(error, 'SHARE_HUNG');
      if (!isHung && !hasCode(error, 'NOT_A_SHARE', 'CANNOT_OPEN')) throw error;
      survey.troubles.push({ root, state: isHung ? 'hung' : 'down', detail: explain(error), error });
    };
    const byMount = new Map<Mount, RuleConfig[]>();
    for (const config of configs) {
      if (survey.troubles.some(({ root }) => root === config.watch)) continue;
      try {
        const mount = await this.#mountFor(config.watch, patienceMs);
        byMount.set(mount, [...(byMount.get(mount) ?? []), config]);
      } catch (error) {
        note(config.watch, error);
      }
    }
    await Promise.all(
      [...byMount].map(async ([mount, own]) => {
        try {
          await this.#ask(mount.share.root, patienceMs, () => mount.disk.call('probe', undefined));
          survey.live.push({ mount, rules: await Promise.all(own.map((config) => this.#resolve(config, mount))) });
        } catch (error) {
          note(mount.share.root, error);
        }
      }),
    );
    return survey;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#mounts.values(), ...this.#searching.values()].map((open) => open.close()));
  }

  async #resolve(config: RuleConfig, mount: Mount): Promise<Rule> {
    const rule = this.#resolved.get(config) ?? (await Rule.resolve(config, mount));
    this.#resolved.set(config, rule);
    return rule;
  }

  async #mountFor(watch: string, patienceMs: number): Promise<Mount> {
    const root =
      this.#roots.get(watch) ??
      [...this.#mounts.keys()].find((known) => relativeTo(known, path.resolve(watch)) !== undefined);
    if (root !== undefined) return this.#mounts.get(root)!;

    const disk = this.#searching.get(watch) ?? new Disk(watch, ioTimeoutMs());
    this.#searching.set(watch, disk);
    const share = await this.#ask(watch, patienceMs, () => disk.findShare());
    await this.#services.database.assertBound(share);
    this.#searching.delete(watch);
    this.#roots.set(watch, share.root);
    if (this.#mounts.has(share.root)) await disk.close();
    else this.#mounts.set(share.root, new Mount(share, { ...this.#services, disk }));
    return this.#mounts.get(share.root)!;
  }

  async #ask<T>(place: string, patienceMs: number, question: () => Promise<T>): Promise<T> {
    const asked = this.#asked.get(place) ?? {
      since: now(),
      answer: question().finally(() => this.#asked.delete(place)),
    };
    this.#asked.set(place, asked);
    const answered = new AbortController();
    const tooLong = pause(asked.since + patienceMs - now(), answered.signal).then(() => {
      throw new PathlockError('SHARE_HUNG', `${place} has not answered for ${formatDuration(now() - asked.since)}`, {
        hint: 'Check the mount and its file server.',
        path: place,
      });
    });
    return Promise.race([asked.answer as Promise<T>, tooLong]).finally(() => answered.abort());
  }
}
