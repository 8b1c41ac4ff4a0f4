import { z } from 'zod';
import { DURATION_HINT, MAX_TIMER_MS, parseDuration } from '../support/time.js';

// The file's values all arrive as text. Numbers and booleans are allowed for the sake of editors' JSON Schema checks.
const scalar = z.union([z.string(), z.number(), z.boolean()], {
  error: 'expected a single value here. Put quotes around one that has { } or [ ] in it, like "{path}"',
});
const noNul = (value: string): boolean => !value.includes('\0');
const verbatim = scalar.transform(String).refine(noNul, 'must not contain a NUL character');
const text = z.string().trim().min(1, 'must not be empty').max(4096).refine(noNul, 'must not contain a NUL character');

const duration = (leastMs: number): z.ZodType<number> =>
  scalar.transform((value, context) => {
    const ms = parseDuration(String(value));
    if (ms !== undefined && ms >= leastMs && ms <= MAX_TIMER_MS) return ms;
    context.addIssue(
      ms === undefined ? `"${value}" is not a duration. ${DURATION_HINT}` : `must be from ${leastMs}ms to 24d`,
    );
    return z.NEVER;
  });

const count = (max: number): z.ZodType<number> =>
  scalar
    .transform(Number)
    .refine(
      (value) => Number.isInteger(value) && value >= 1 && value <= max,
      `must be a whole number from 1 to ${max}`,
    );

const choice = <const Word extends string>(...words: [Word, ...Word[]]): z.ZodType<Word> =>
  z.preprocess(
    (value) =>
      words.find((word) => typeof value === 'string' && word.toLowerCase() === value.trim().toLowerCase()) ?? value,
    z.enum(words),
  );

const flag = z.union([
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
const globs = z.union([z.array(glob).max(1000), glob.transform((one) => [one])]);

const action = z.union(
  [
    z.array(verbatim).min(1).max(1000),
    z.strictObject({ module: text.describe('A JavaScript module whose default export is called in the agent.') }),
  ],
  {
    error: 'a command is a list, like [gzip, -9], or { module: ./handler.js }. For shell syntax, write [sh, -c, "..."]',
  },
);

const moveTo = z.strictObject({ moveTo: text.describe('A folder in the same share. May use {date}.') });

const rule = z.strictObject({
  name: text
    .max(100)
    .regex(/^\P{Cc}*$/u, 'must not contain control characters')
    .describe('Identifies the rule across hosts.'),
  watch: text.describe("The folder to watch, with its subfolders. A relative path starts at this file's folder."),
  include: globs.optional().describe('Globs relative to the watched folder, in any letter case. Default: every file.'),
  exclude: globs.optional().describe('Added to the junk list. A glob without a slash matches a name at any depth.'),
  existing: choice('process', 'skip')
    .optional()
    .describe("What to do with the files already there on the rule's first start."),
  ready: z
    .strictObject({
      stableFor: duration(0).optional().describe('How long a file must stay unchanged. Default: 2s.'),
      lateWrites: duration(0)
        .optional()
        .describe(
          'For how long after its last change a file that the rule has deleted, moved or replaced is watched for more. Default: 10m.',
        ),
      marker: text.optional().describe('The file beside it that says it is complete, such as "{name}.done".'),
    })
    .optional(),
  update: action.optional().describe('Rewrites the file: old content on stdin, new content from stdout.'),
  mergeInto: text.optional().describe('Appends the file to this one, or folds it in through `with`.'),
  with: action.optional().describe('Filters the merge target: its content on stdin, its new content from stdout.'),
  initial: verbatim.optional().describe('What a missing or empty merge target starts as. Default: empty.'),
  format: choice('lines', 'bytes')
    .optional()
    .describe('Whether arrivals are appended as lines of text (the default), or exactly as they are.'),
  run: action.optional().describe('Runs a command for the file.'),
  output: text.optional().describe('The file that `run` makes, from {output} or else from its stdout.'),
  ifExists: choice('replace', 'keepBoth', 'fail')
    .optional()
    .describe(
      'What to do if the output exists. Default: replace it only if it was made from this source, and otherwise keep both.',
    ),
  allowEmpty: flag.optional().describe('Let a command leave a file empty.'),
  batch: z
    .strictObject({
      quietFor: duration(0).describe('Run once nothing has changed for this long.'),
      maxWait: duration(0).optional().describe('Run after this long even if changes keep coming. Default: 1h.'),
    })
    .optional(),
  concurrency: count(1000).optional().describe('How many files each agent handles at once.'),
  timeout: duration(1).optional().describe('Stops a command that runs for longer. Default: none.'),
  retry: z
    .strictObject({
      attempts: count(1000).optional().describe('Tries in all. Default: 3.'),
      backoff: duration(0).optional().describe('The first pause between tries, which then doubles. Default: 1s.'),
    })
    .optional(),
  onSuccess: z.union([choice('keep', 'delete'), moveTo]).optional(),
  onFailure: z.union([choice('keep'), moveTo]).optional(),
  env: z
    .record(z.string().regex(/^[^=\0]+$/), verbatim)
    .optional()
    .describe('Variables for the command.'),
});

export const configSchema = z.strictObject({
  database: text.optional().describe('A PostgreSQL URL.'),
  databaseFile: text.optional().describe('A file that holds the URL.'),
  scanEvery: duration(10)
    .optional()
    .describe('How often to look for changes made on hosts without an agent. Default: 30s.'),
  concurrency: count(10_000)
    .optional()
    .describe('The most commands and handlers that run at once, over all rules. Default: 256.'),
  drainTimeout: duration(0).optional().describe('How long running jobs get to finish on SIGTERM. Default: 60s.'),
  logLevel: choice('error', 'warn', 'info', 'debug').optional(),
  metrics: z
    .strictObject({ port: count(65_535), host: text.optional().describe('Default: 127.0.0.1.') })
    .optional()
    .describe('Serves /metrics and /healthz.'),
  api: z
    .strictObject({
      socket: text.describe("Where to make the Unix socket. The agent's user and group may open it."),
      shares: z
        .union([z.array(text).max(100), text.transform((one) => [one])])
        .optional()
        .describe('The top folders of the shares that its clients may use.'),
    })
    .optional()
    .describe('Serves updates, locks and the queue to the programs on this host.'),
  rules: z.array(rule).max(500).optional(),
});

export type TypedConfig = z.output<typeof configSchema>;
export type TypedRule = z.output<typeof rule>;

export function configJsonSchema(): z.core.JSONSchema.BaseSchema {
  return { title: 'pathlock config', ...z.toJSONSchema(configSchema, { io: 'input', target: 'draft-7' }) };
}
