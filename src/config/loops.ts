import path from 'node:path';
import type { RuleConfig } from './config.js';
import { filePlaceholders, fill, splitTemplate } from './placeholders.js';
import { Selector } from './selection.js';

function archivesOf({ onSuccess, onFailure }: RuleConfig): string[] {
  return [onSuccess, onFailure].flatMap((disposal) => (disposal.kind === 'move' ? disposal.folder : []));
}

/** The places that a rule writes to, as path templates. */
function placesWrittenBy(rule: RuleConfig): string[] {
  return archivesOf(rule).concat(rule.action.place ?? []);
}

/** The places that a rule must not take files from. */
export function placesIgnoredBy(rule: RuleConfig): string[] {
  return [...placesWrittenBy(rule), ...rule.sharedArchives];
}

/** Where other rules archive files that this one takes too. It has had those files, and must not have them again there. */
export function findSharedArchives(rule: RuleConfig, rules: RuleConfig[]): string[] {
  const takes = takerOf(rule);
  const overlapping = rules.filter((other) => other !== rule && placesInside(rule.watch, archivesOf(other)).length > 0);
  return overlapping.flatMap((other) => {
    const examples = [other.watch, rule.watch].flatMap((watch) =>
      [...rule.include, ...other.include].flatMap(examplesOf).map((name) => path.join(watch, name)),
    );
    return examples.filter(takes).some(takerOf(other))
      ? archivesOf(other).filter((place) => placesInside(rule.watch, [place]).length > 0)
      : [];
  });
}

/** A rule for single files that would take some out of this rule's folders, or lose some with them. Neither waits for the other. */
export function findUnitClash(rule: RuleConfig, rules: RuleConfig[]): RuleConfig | undefined {
  if (!rule.unit) return undefined;
  const removes = ({ onSuccess, onFailure }: RuleConfig): boolean =>
    onSuccess.kind !== 'keep' || onFailure.kind !== 'keep';
  const takes = takerOf(rule);
  const isInBundle = (file: string): boolean =>
    placesInside(rule.watch, [file]).some(
      (relative) => relative.includes('/') && takes(path.join(rule.watch, relative.split('/')[0]!)),
    );
  return rules.find((other) => {
    if (other.unit || other.action.isForFolder || !(removes(rule) || removes(other))) return false;
    const folders = [other.watch, ...rule.include.flatMap(examplesOf).map((name) => path.join(rule.watch, name))];
    const files = folders.flatMap((folder) => other.include.flatMap(examplesOf).map((name) => path.join(folder, name)));
    return files.filter(isInBundle).some(takerOf(other));
  });
}

function takerOf(rule: RuleConfig): (file: string) => boolean {
  const own = placesInside(
    rule.watch,
    placesIgnoredBy(rule).map((place) => splitTemplate(place).fixed),
  );
  const selector = new Selector({ ...rule, own });
  return (file) => placesInside(rule.watch, [file]).some((relative) => !selector.whyNotSelected(relative));
}

/** Those of some places that lie strictly inside a watched folder, relative to it. All are plain absolute paths. */
export function placesInside(watch: string, places: string[]): string[] {
  const prefix = watch.endsWith('/') ? watch : `${watch}/`;
  return places.flatMap((place) =>
    place.length > prefix.length && place.startsWith(prefix) ? place.slice(prefix.length) : [],
  );
}

/** Follows made-up files from rule to rule. Gives the first chain of rules that a file would go round for ever. */
export function findLoop(rules: RuleConfig[]): RuleConfig[] | undefined {
  const takers = new Map(rules.map((rule) => [rule, takerOf(rule)]));
  const takes = (rule: RuleConfig, file: string): boolean => takers.get(rule)!(file);
  const harmless = new Set<string>();

  const follow = (chain: RuleConfig[], file: string): RuleConfig[] | undefined => {
    const rule = chain.at(-1)!;
    if (harmless.has(`${rule.name}\0${file}`)) return undefined;
    for (const product of productsOf(rule, file)) {
      for (const next of rules.filter((other) => other !== rule && takes(other, product))) {
        const loop = chain.includes(next)
          ? [...chain.slice(chain.indexOf(next)), next]
          : follow([...chain, next], product);
        if (loop) return loop;
      }
    }
    harmless.add(`${rule.name}\0${file}`);
    return undefined;
  };

  for (const rule of rules) {
    for (const file of rule.include.flatMap(examplesOf).map((example) => path.join(rule.watch, example))) {
      const loop = takes(rule, file) ? follow([rule], file) : undefined;
      if (loop) return loop;
    }
  }
  return undefined;
}

function productsOf(rule: RuleConfig, file: string): string[] {
  const values = filePlaceholders(rule.watch, path.relative(rule.watch, file), {});
  const archives = archivesOf(rule);
  return placesWrittenBy(rule).map((place) =>
    path.join(fill(place, values), archives.includes(place) ? values.relpath : ''),
  );
}

/** Names that a glob matches: one for each alternative of its first braces. */
function examplesOf(glob: string): string[] {
  const plain = glob
    .replaceAll('**/', '')
    .replace(/\[(.)[^\]]*\]/g, '$1')
    .replace(/[*?]+/g, 'x');
  const alternatives = /\{([^{}]*)\}/.exec(plain)?.[1]?.split(',') ?? [''];
  return alternatives.map((alternative) =>
    plain.replace(/\{[^{}]*\}/, () => alternative).replace(/\{([^,{}]*)[^{}]*\}/g, '$1'),
  );
}
