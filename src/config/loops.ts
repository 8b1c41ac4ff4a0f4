import path from 'node:path';
import type { RuleConfig } from './config.js';
import { filePlaceholders, fill, splitTemplate } from './placeholders.js';
import { Selector } from './selection.js';

/** The places that a rule writes to, as path templates. */
export function placesWrittenBy({ action, onSuccess, onFailure }: RuleConfig): string[] {
  const archives = [onSuccess, onFailure].flatMap((disposal) => (disposal.kind === 'move' ? disposal.folder : []));
  return [
    ...archives,
    ...(action.kind === 'merge' ? [action.target] : []),
    ...(action.kind === 'run' && action.output ? [action.output] : []),
  ];
}

/** Those of some places that lie strictly inside a watched folder, relative to it. */
export function placesInside(watch: string, places: string[]): string[] {
  return places
    .map((place) => path.relative(watch, place))
    .filter((relative) => relative !== '' && !/^\.\.(\/|$)/.test(relative));
}

/** Follows made-up files from rule to rule. Gives the first chain of rules that a file would go round for ever. */
export function findLoop(rules: RuleConfig[]): RuleConfig[] | undefined {
  const selectors = new Map(
    rules.map((rule) => {
      const own = placesInside(
        rule.watch,
        placesWrittenBy(rule).map((place) => splitTemplate(place).fixed),
      );
      return [rule, new Selector({ ...rule, own })];
    }),
  );
  const takes = (rule: RuleConfig, file: string): boolean =>
    placesInside(rule.watch, [file]).some((relative) => !selectors.get(rule)?.rejects(relative));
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
  const values = filePlaceholders(rule.watch, path.relative(rule.watch, file));
  const archives = [rule.onSuccess, rule.onFailure].flatMap((disposal) =>
    disposal.kind === 'move' ? disposal.folder : [],
  );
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
