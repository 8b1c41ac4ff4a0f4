import { hash } from 'node:crypto';
import path from 'node:path';
import type { Disposal, RuleConfig } from '../config/config.js';
import { placesInside, placesIgnoredBy } from '../config/loops.js';
import { fill, type Placeholders, splitTemplate } from '../config/placeholders.js';
import { type Selection, Selector } from '../config/selection.js';
import type { OpenShare } from '../files/open-share.js';
import { childOf, relativeTo } from '../share/paths.js';
import { hasCode, PathlockError } from '../support/errors.js';
import { resultSettingsOf } from './result-settings.js';

/** What other hosts, and `pathlock why`, need to know of a rule. No command goes into the database. */
export interface PublicRule extends Selection {
  batch: boolean;
  expectEveryMs?: number | undefined;
  onSuccess: Disposal['kind'];
  onFailure: Disposal['kind'];
}

/** A rule with its places resolved in its share, so that it means the same wherever that is mounted. */
export class Rule {
  readonly config: RuleConfig;
  readonly published: PublicRule;
  readonly selector: Selector;
  /** The watched folder's real path. */
  readonly dir: string;
  /** Differs between hosts that disagree about what the rule does. */
  readonly fingerprint: string;
  /** The same for its other settings. It is apart because hosts of an earlier release must still agree with this one. */
  readonly settingsFingerprint: string;
  /** Each place's template, share-relative. */
  readonly #places: Map<string, string>;

  private constructor(config: RuleConfig, root: string, watch: string, places: Map<string, string>) {
    const { include, exclude, marker, stableForMs, action, onSuccess, onFailure } = config;
    const own = placesInside(
      `/${watch}`,
      [...places.values()].map((place) => splitTemplate(`/${place}`).fixed),
    );
    this.config = config;
    this.dir = childOf(root, watch);
    this.#places = places;
    this.published = {
      watch,
      include,
      exclude,
      own,
      marker,
      stableForMs,
      batch: action.isForFolder,
      onSuccess: onSuccess.kind,
      onFailure: onFailure.kind,
      unit: config.unit,
      order: config.order,
      expectEveryMs: config.expect?.everyMs,
    };
    this.selector = new Selector(this.published);
    const program =
      action.program &&
      ('argv' in action.program
        ? action.program.argv.map((word) => word.replaceAll(root, ''))
        : path.basename(action.program.module));
    this.fingerprint = hash(
      'sha256',
      JSON.stringify([
        this.published,
        action.name,
        [...places.values()],
        program,
        ...(config.timezone ? [config.timezone] : []),
      ]),
    ).slice(0, 16);
    this.settingsFingerprint = hash('sha256', JSON.stringify(resultSettingsOf(config))).slice(0, 16);
  }

  static async resolve(config: RuleConfig, share: Pick<OpenShare, 'tree' | 'info'>): Promise<Rule> {
    const locate = (given: string): Promise<string> =>
      share.tree.locate(given).catch(async (error: unknown) => {
        if (!hasCode(error, 'NOT_A_SHARE')) throw error;
        // A share that is not mounted is no mistake in the rule, and this says so.
        (await share.tree.folder(''))?.release();
        throw new PathlockError('BAD_CONFIG', `rule ${config.name}: ${error.message}`, {
          hint: 'A rule writes only within the share that it watches.',
          path: given,
        });
      });
    const places = new Map<string, string>();
    for (const place of placesIgnoredBy(config)) {
      const { fixed, rest } = splitTemplate(place);
      places.set(place, childOf(await locate(fixed), rest));
    }
    return new Rule(config, share.info.root, await locate(config.watch), places);
  }

  selects(sharePath: string): boolean {
    const relative = relativeTo(this.published.watch, sharePath);
    return Boolean(relative && !this.selector.whyNotSelected(relative));
  }

  /** For an upload with a temporary name, the file whose place in the order it holds. Both are share-relative. */
  placeHeldBy(file: string): string | undefined {
    const relative = relativeTo(this.published.watch, file);
    const final = relative && this.selector.placeHeldBy(relative);
    return final && childOf(this.published.watch, final);
  }

  /** The share-relative path that one of the config's places stands for. */
  place(template: string, values: Placeholders): string {
    return plainRelative(fill(this.#places.get(template) ?? template, values));
  }

  /** The part of that path which is the same for every file. */
  fixedPartOf(template: string): string {
    return splitTemplate(`/${this.#places.get(template)}`).fixed.slice(1);
  }
}

/** A file's name can leave a placeholder empty, or make it `..`. Neither may lead out of the share. */
export function plainRelative(relative: string): string {
  const plain = path.normalize(`./${relative}`).replace(/^\.(\/|$)|\/$/g, '');
  if (!/^\.\.(\/|$)/.test(plain)) return plain;
  throw new PathlockError('NOT_A_SHARE', `${plain} is outside the share`, {
    hint: 'A rule writes only within the share that it watches.',
    path: plain,
  });
}
