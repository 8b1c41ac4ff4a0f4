import type { Mistake } from './mistakes.js';
import { ALL_PLACEHOLDERS, placeholdersIn } from './placeholders.js';
import { suggest } from './suggest.js';
import type { KeyPath } from './yaml-file.js';

export function* checkPlaceholders(keys: KeyPath, template: string, allowed: readonly string[]): Generator<Mistake> {
  for (const name of placeholdersIn(template).filter((found) => !allowed.includes(found))) {
    const message = ALL_PLACEHOLDERS.includes(name)
      ? `{${name}} has no value here. ${allowed.length > 0 ? `These have: ${allowed.map((other) => `{${other}}`).join(', ')}.` : ''}`
      : `unknown placeholder {${name}}. ${suggest(
          `{${name}}`,
          ALL_PLACEHOLDERS.map((other) => `{${other}}`),
        )}`;
    yield { keys, message: `${message} For the braces themselves, write {{${name}}}` };
  }
}
