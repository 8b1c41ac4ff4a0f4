import { z } from 'zod';
import { DURATION_HINT, MAX_TIMER_MS, parseDuration } from '../support/time.js';
import { expandVariables } from './variables.js';

// The file's values all arrive as text. Numbers and booleans are allowed for the sake of editors' JSON Schema checks.
const scalar = z.union([z.string(), z.number(), z.boolean()], {
  error: 'expected a single value here. Put quotes around one that has { } or [ ] in it, like "{path}"',
});
const NO_NUL = 'must not contain a NUL character';
const noNul = (value: string): boolean => !value.includes('\0');
export const verbatim = scalar.transform(String).refine(noNul, NO_NUL);
export const text = z.string().trim().min(1, 'must not be empty').max(4096).refine(noNul, NO_NUL);

/** A path, or the database's URL. */
export const withVariables = text.transform((value, context) => {
  const expanded = expandVariables(value);
  if (typeof expanded === 'string' && expanded !== '') return expanded;
  context.addIssue(typeof expanded === 'string' ? 'must not be empty' : expanded.mistake);
  return z.NEVER;
});

export const oneOrMore = <Item>(item: z.ZodType<Item>, max: number): z.ZodType<Item[]> =>
  z.union([z.array(item).max(max), item.transform((one) => [one])]);

export const duration = (leastMs: number, maxMs = MAX_TIMER_MS): z.ZodType<number> =>
  scalar.transform((value, context) => {
    const ms = parseDuration(String(value));
    if (ms !== undefined && ms >= leastMs && ms <= maxMs) return ms;
    context.addIssue(
      ms === undefined
        ? `"${value}" is not a duration. ${DURATION_HINT}`
        : `must be from ${leastMs}ms to ${Math.floor(maxMs / 86_400_000)}d`,
    );
    return z.NEVER;
  });

export const count = (max: number): z.ZodType<number> =>
  scalar
    .transform(Number)
    .refine(
      (value) => Number.isInteger(value) && value >= 1 && value <= max,
      `must be a whole number from 1 to ${max}`,
    );

export const choice = <const Word extends string>(...words: [Word, ...Word[]]): z.ZodType<Word> =>
  z.preprocess(
    (value) =>
      words.find((word) => typeof value === 'string' && word.toLowerCase() === value.trim().toLowerCase()) ?? value,
    z.enum(words),
  );

export const flag = z.union([
  z.boolean(),
  choice('true', 'false', 'yes', 'no').transform((word) => word === 'true' || word === 'yes'),
]);

const glob = text
  .refine(
    (value) => !/^(\/|!|\.\.\/)/.test(value),
    'a pattern is relative to the watched folder, and cannot start with /, ../ or !',
  )
  .refine(
    (value) => !value.replace(/\{[^}]*\}/g, '').includes(', '),
    'give several patterns as a list, like ["*.csv", "*.txt"]',
  );
export const globs = oneOrMore(glob, 1000);

export const command = z.array(verbatim).min(1).max(1000);
export const program = z.union(
  [
    command,
    z.strictObject({
      module: withVariables.describe('A JavaScript module whose default export is called in the agent.'),
    }),
  ],
  {
    error: 'a command is a list, like [gzip, -9], or { module: ./handler.js }. For shell syntax, write [sh, -c, "..."]',
  },
);
