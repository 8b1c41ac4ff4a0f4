import { type Command, Option } from 'commander';
import { declare, group } from './declare.js';
import { duration, integer, messageId, seconds } from './options.js';

export function declareInspection(program: Command): void {
  const timeout = (): Option =>
    new Option('-w, --timeout <secs>', 'give up on a mount that does not answer for this long (default: 10)').argParser(
      seconds,
    );
  declare(
    program,
    'status',
    'show problems, agents, backlogs, queues and locks',
    async () => (await import('./commands/status.js')).status,
    'pathlock status --json',
    'pathlock status --check --max-wait 1h',
  )
    .option('--check', 'print only the problems, and exit 1 if there is one')
    .option('--max-wait <duration>', 'a backlog that is older than this is a problem (default: 15m)', duration)
    .option('--all', 'also show the rules that no config has any more')
    .option('--json', 'print JSON');
  declare(
    program,
    'ui',
    'serve a page that shows the fleet and acts on it, on this host only',
    async () => (await import('./commands/ui.js')).ui,
    'pathlock ui --port 8470',
  )
    .option('--port <number>', 'the port on 127.0.0.1 (default: a free one)', integer(0, 65_535))
    .option('--max-wait <duration>', 'as for status', duration);
  declare(
    program,
    'failed',
    "list the rules' failures, the newest first",
    async () => (await import('./commands/failed.js')).failed,
    'pathlock failed --rule import',
  )
    .option('--rule <name>', "only this rule's")
    .option('--limit <number>', 'show at most this many (default: 50, or all as JSON)', integer(1, 1_000_000))
    .option('--json', 'print JSON');
  declare(
    program,
    'why',
    "explain why a file, or a folder's files, have or have not been handled",
    async () => (await import('./commands/why.js')).why,
    'pathlock why /mnt/nas/inbox/orders.csv',
  )
    .argument('<path>')
    .addOption(timeout())
    .option('--json', 'print JSON');
  declare(
    program,
    'doctor',
    'check the database, a share and this host',
    async () => (await import('./commands/doctor.js')).doctor,
    'pathlock doctor /mnt/nas',
  )
    .argument('[dir]', 'default: the share around the current folder, if any')
    .addOption(timeout())
    .option('--json', 'print JSON');
}

export function declareVerbs(program: Command): void {
  const verbs = (): Promise<typeof import('./commands/verbs.js')> => import('./commands/verbs.js');
  const place = 'a file or a folder, where it was watched or where it was set aside';
  declare(
    program,
    'retry',
    'give failed files or messages another go',
    async () => (await verbs()).retry,
    'pathlock retry --rule import',
    'pathlock retry /mnt/nas/failed/orders.csv',
  )
    .argument('[path]', place)
    .option('--rule <name>', "all of a rule's failures")
    .option('--queue <name>', "all of a queue's failed messages")
    .option('--id <number>', 'with --queue: only this message', messageId)
    .option(
      '--force',
      "also dismissed files, and those that a later delivery has superseded, whose results may replace that one's",
    );
  declare(
    program,
    'dismiss',
    'accept a failure, so that it neither counts nor blocks; the file stays',
    async () => (await verbs()).dismiss,
    'pathlock dismiss /mnt/nas/failed/orders.csv',
    'pathlock dismiss --rule import',
  )
    .argument('[path]', place)
    .option('--rule <name>', "all of a rule's failures");
  declare(
    program,
    'cancel',
    "stop one file's job on whichever host runs it, and count it as failed",
    async () => (await verbs()).cancel,
    'pathlock cancel /mnt/nas/inbox/orders.csv',
  )
    .argument('<path>', "the file, or a batch rule's folder")
    .option('--rule <name>', "only this rule's job");

  const rule = group(program, 'rule', 'pause, resume or forget a rule on all hosts', 'pathlock rule pause import');
  const declareRuleVerb = (verb: 'pause' | 'resume' | 'forget', description: string): Command =>
    declare(rule, verb, description, async () => (await verbs())[verb], `pathlock rule ${verb} import`)
      .argument('<name>')
      .option('--share <id>', 'only on the share whose id starts like this');
  declareRuleVerb('pause', 'start no more of its jobs; files wait, and running jobs finish');
  declareRuleVerb('resume', 'let a paused rule go on');
  declareRuleVerb('forget', 'drop the history of a rule that no agent runs; no file is touched').option(
    '--force',
    'even if it may still be in a config, or has waiting jobs or failures',
  );
}
