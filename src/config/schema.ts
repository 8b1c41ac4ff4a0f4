import { z } from 'zod';
import { actionKeys } from './actions/kinds.js';
import { choice, command, count, duration, flag, globs, oneOrMore, text, verbatim, withVariables } from './values.js';

const moveTo = withVariables.describe('A folder in the same share. May use {date} and {mtime}.');
const ruleName = text.max(100).regex(/^\P{Cc}*$/u, 'must not contain control characters');

function isTimezone(name: string): boolean {
  try {
    return Boolean(new Intl.DateTimeFormat('en', { timeZone: name }));
  } catch {
    return false;
  }
}

export const ruleSchema = z.strictObject({
  name: ruleName.describe('Identifies the rule across hosts.'),
  renamedFrom: oneOrMore(ruleName, 100).optional().describe('An earlier name of this rule, whose history it keeps.'),
  unit: choice('file', 'folder').optional().describe('With folder, each subfolder of the watched one is one delivery.'),
  watch: withVariables.describe(
    "The folder to watch, with its subfolders. A relative path starts at this file's folder.",
  ),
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
      marker: text
        .optional()
        .describe(
          'The file beside it that says it is complete, such as "{name}.done". For a folder, the name of a file in it.',
        ),
    })
    .optional(),
  ...actionKeys,
  allowEmpty: flag.optional().describe('Let a command leave a file empty.'),
  order: z
    .strictObject({
      by: choice('name', 'mtime').describe('Numbers in names count by their values, so 2 comes before 10.'),
      per: text
        .optional()
        .describe('Files for which this is equal, such as "{reldir}", form a group. Groups run side by side.'),
      onFailure: choice('block', 'skip')
        .optional()
        .describe('Whether a failed file holds back its group. Default: block.'),
    })
    .optional()
    .describe('Handles the files of a group one at a time, over all hosts.'),
  concurrency: z
    .union([
      count(1000),
      z.strictObject({
        perHost: count(1000).optional(),
        total: count(256).optional().describe('The most files at once over all hosts.'),
      }),
    ])
    .optional()
    .describe('How many files each agent handles at once.'),
  timeout: duration(1).optional().describe('Stops a command that runs for longer. Default: none.'),
  retry: z
    .strictObject({
      attempts: count(1000).optional().describe('Tries in all. Default: 3.'),
      backoff: duration(0).optional().describe('The first pause between tries, which then doubles. Default: 1s.'),
      giveUpOn: oneOrMore(count(255), 255).optional().describe('Exit codes after which a file is not tried again.'),
    })
    .optional(),
  onSuccess: z.union([choice('keep', 'delete'), z.strictObject({ moveTo })]).optional(),
  onFailure: z
    .union([
      choice('keep'),
      z.strictObject({
        moveTo: moveTo.optional(),
        run: command.optional().describe('Runs after the last attempt, with the error on stdin and in PATHLOCK_ERROR.'),
      }),
    ])
    .optional(),
  expect: z
    .strictObject({
      every: duration(100, 366 * 86_400_000).describe('The longest time between two arrivals.'),
      run: command.optional().describe('Runs each time that this long passes with none.'),
    })
    .optional(),
  removeEmptyFolders: flag.optional().describe('Removes the subfolders that the rule has emptied.'),
  env: z
    .record(z.string().regex(/^[^=\0]+$/), verbatim)
    .optional()
    .describe('Variables for the command.'),
});

export const MAX_RULES = 500;

export const configSchema = z.strictObject({
  database: withVariables.optional().describe('A PostgreSQL URL.'),
  databaseFile: withVariables.optional().describe('A file that holds the URL.'),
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
      socket: withVariables.describe("Where to make the Unix socket. The agent's user and group may open it."),
      shares: oneOrMore(withVariables, 100)
        .optional()
        .describe('The top folders of the shares that its clients may use.'),
    })
    .optional()
    .describe('Serves updates, locks and the queue to the programs on this host.'),
  timezone: text
    .refine(isTimezone, 'is not a time zone. Give one like Europe/Berlin or UTC')
    .optional()
    .describe("The time zone of {date} and {mtime}. Default: this host's."),
  defaults: ruleSchema
    .pick({
      ...{
        include: true,
        exclude: true,
        existing: true,
        ready: true,
        allowEmpty: true,
        order: true,
        concurrency: true,
      },
      ...{
        timeout: true,
        retry: true,
        onSuccess: true,
        onFailure: true,
        expect: true,
        removeEmptyFolders: true,
        env: true,
      },
    })
    .optional()
    .describe('Settings for every rule that does not give its own.'),
  rulesFrom: oneOrMore(withVariables, 100).optional().describe('Globs of files that have more rules.'),
  rules: z.array(ruleSchema).max(MAX_RULES).optional(),
});

export type TypedConfig = z.output<typeof configSchema>;
export type TypedRule = z.output<typeof ruleSchema>;

export function configJsonSchema(): z.core.JSONSchema.BaseSchema {
  return { title: 'pathlock config', ...z.toJSONSchema(configSchema, { io: 'input', target: 'draft-7' }) };
}
