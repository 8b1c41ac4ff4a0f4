import type { z } from 'zod';
import { configJsonSchema } from './schema.js';
import { suggest } from './suggest.js';
import type { KeyPath } from './yaml-file.js';

export interface Mistake {
  keys: KeyPath;
  message: string;
}

const KINDS: Record<string, string> = {
  string: 'a single value',
  array: 'a list',
  object: 'keys with values',
  record: 'keys with values',
};

/** The validator's findings, in the words of someone who typed the file. */
export function describeIssues(issues: readonly z.core.$ZodIssue[], at: KeyPath = []): Mistake[] {
  return issues.flatMap((issue): Mistake[] => {
    const keys = [...at, ...issue.path];
    switch (issue.code) {
      case 'unrecognized_keys':
        return issue.keys.map((key) => ({
          keys: [...keys, key],
          message: `unknown key. ${suggest(key, keysAllowedAt(keys))}`,
        }));
      case 'invalid_value':
        return [
          {
            keys,
            message: `unknown value. ${suggest(typeof issue.input === 'string' ? issue.input : '', issue.values.map(String))}${/^on[A-Z]/.test(String(keys.at(-1))) ? ' Or write { moveTo: DIR }.' : ''}`,
          },
        ];
      case 'invalid_type':
        return [
          {
            keys,
            message:
              issue.input === undefined ? 'is missing' : `expected ${KINDS[issue.expected] ?? issue.expected} here`,
          },
        ];
      case 'invalid_union': {
        if (issue.input === undefined) return [{ keys, message: 'is missing' }];
        // The form that was meant is the one that fits the value's shape.
        const isWrongShape = ({ code, path }: z.core.$ZodIssue): boolean =>
          path.length === 0 &&
          (code === 'invalid_type' || (code === 'invalid_value' && typeof issue.input !== 'string'));
        const meant = issue.errors.find((form) => !form.some(isWrongShape));
        return meant ? describeIssues(meant, keys) : [{ keys, message: issue.message }];
      }
      default:
        return [{ keys, message: issue.message }];
    }
  });
}

interface Shape {
  properties?: Record<string, Shape>;
  items?: Shape;
  anyOf?: Shape[];
}

function keysAllowedAt(keys: KeyPath): string[] {
  const asObject = (shape?: Shape): Shape | undefined => shape?.anyOf?.find(({ properties }) => properties) ?? shape;
  const shape = keys.reduce<Shape | undefined>(
    (outer, key) => asObject(typeof key === 'number' ? outer?.items : outer?.properties?.[String(key)]),
    configJsonSchema() as Shape,
  );
  return Object.keys(shape?.properties ?? {});
}
