import { Command } from 'commander';
import { hidePasswords, printableLines } from '../support/text.js';
import { addDatabaseOptions, declare, examples, group, printVersion } from './declare.js';
import { declareFileCommands } from './file-commands.js';
import { declareLock } from './lock-command.js';
import { duration, integer, seconds } from './options.js';

/** Declares every command. Each one's code is loaded only when it is run. */
export function buildProgram(firstWord: string | undefined): Command {
  const program = new Command('pathlock')
    .description('Safe read-modify-write on NFS, SMB and GlusterFS, across hosts.')
    .option('-V, --version', 'print the version')
    .on('option:version', printVersion)
    .enablePositionalOptions()
    .exitOverride()
    .configureOutput({
      outputError: (message, write) => write(printableLines(hidePasswords(message.replace(/^error:/, 'pathlock:')))),
    })
    .showHelpAfterError('  Add --help for the options and an example.')
    .addHelpText('after', examples('pathlock init /mnt/nas', "pathlock update /mnt/nas/state.json -- jq '.runs += 1'"));
  addDatabaseOptions(program);
  declareFileCommands(program);
  declareLock(program);
  // These are the ones that run in shell loops, where declaring the rest would be a cost on every turn.
  if (program.commands.some((command) => command.name() === firstWord)) return program;
  declareAgentCommands(program);
  declareQueueCommands(
    group(program, 'queue', 'a durable queue for producers and consumers', 'pathlock queue push mail hello'),
  );
  declareInspection(program);
  return program;
}

function declareAgentCommands(program: Command): void {
  declare(
    program,
    'agent',
    'watch folders and run the rules of a config file',
    async () => (await import('./commands/agent.js')).agent,
    'pathlock agent --config /etc/pathlock/config.yaml',
  )
    .option('--once', 'scan, let files settle, finish the work and exit; 1 if a job failed')
    .option('--dry-run', 'say what the rules would do now, and do nothing');
  declare(
    program,
    'serve',
    "serve updates, locks and the queue to this user's programs, over HTTP on a Unix socket",
    async () => (await import('./commands/serve.js')).serve,
    'pathlock serve --socket "$XDG_RUNTIME_DIR/pathlock.sock" /mnt/nas',
  )
    .argument('[share...]', 'the top folders of the shares that clients may use')
    .requiredOption('--socket <path>', 'where to make the socket')
    .option('--until-stdin-ends', 'stop with the program that has started this');
  declare(
    program,
    'retry',
    'give failed files or messages another go',
    async () => (await import('./commands/retry.js')).retry,
    'pathlock retry --rule import',
    'pathlock retry /mnt/nas/failed/orders.csv',
  )
    .argument('[path]', 'a file or a folder, where it was watched or where it was set aside')
    .option('--rule <name>', "all of a rule's failures")
    .option('--queue <name>', "all of a queue's failed messages")
    .option('--force', "also files that a later delivery has superseded, whose results may replace that one's");

  const config = group(program, 'config', 'work with config files', 'pathlock config check /etc/pathlock/config.yaml');
  declare(
    config,
    'check',
    'check a config file, with no database or share',
    async () => (await import('./commands/config.js')).check,
    'pathlock config check /etc/pathlock/config.yaml',
  ).argument('[file]');
  declare(
    config,
    'schema',
    'print its JSON Schema, for editors',
    async () => (await import('./commands/config.js')).schema,
    'pathlock config schema > pathlock.schema.json',
  );

  const db = group(program, 'db', "manage this user's private PostgreSQL server", 'pathlock db start');
  declare(
    db,
    'start',
    'start it, creating it if need be',
    async () => (await import('./commands/db.js')).start,
    'pathlock db start',
  );
  declare(
    db,
    'stop',
    'stop it; the next command that needs it starts it again',
    async () => (await import('./commands/db.js')).stop,
    'pathlock db stop',
  );
  declare(db, 'url', 'print its URL', async () => (await import('./commands/db.js')).url, 'psql "$(pathlock db url)"');
}

function declareQueueCommands(queue: Command): void {
  declare(
    queue,
    'push',
    'push a message, or one for each line of stdin',
    async () => (await import('./commands/queue-push.js')).push,
    'ls *.png | pathlock queue push thumbnails',
  )
    .argument('<name>')
    .argument('[message]')
    .option('--json', 'each message is JSON, not a string')
    .option('--delay <duration>', 'deliver no sooner than this', duration)
    .option('--dedup-key <key>', 'drop the message if a waiting one has this key')
    .option('--ids', "print each message's id");
  declare(
    queue,
    'pop',
    'print one message and finish it; 1 if there is none',
    async () => (await import('./commands/queue-work.js')).pop,
    'pathlock queue pop -w 10 mail',
  )
    .argument('<name>')
    .option('-w, --timeout [secs]', 'wait this long for one, or without a value for ever', seconds);
  declare(
    queue,
    'work',
    'give each message to a command, on its stdin',
    async () => (await import('./commands/queue-work.js')).work,
    'pathlock queue work -j 4 thumbnails -- sh -c \'thumbnail "$(cat)"\'',
  )
    .usage('[options] <name> -- <command...>')
    .argument('<name>')
    .argument('<command...>')
    .option('-j, --concurrency <number>', 'how many commands run at once', integer(1, 1000), 1)
    .option('--attempts <number>', 'tries in all before a message is marked failed', integer(1, 1_000_000))
    .option('--backoff <duration>', 'the first pause between tries, which then doubles', duration)
    .option('--until-empty', 'exit once no message is ready; 1 if one has failed')
    .option('--raw', 'do not end the message with a newline');
  declare(
    queue,
    'stats',
    'count the messages of a queue, or of all',
    async () => (await import('./commands/queue-stats.js')).stats,
    'pathlock queue stats mail',
  )
    .argument('[name]')
    .option('--json', 'print JSON');
}

function declareInspection(program: Command): void {
  declare(
    program,
    'status',
    'show agents, shares, backlogs and locks',
    async () => (await import('./commands/status.js')).status,
    'pathlock status --json',
  ).option('--json', 'print JSON');
  declare(
    program,
    'why',
    'explain why a file has or has not been handled',
    async () => (await import('./commands/why.js')).why,
    'pathlock why /mnt/nas/inbox/orders.csv',
  ).argument('<path>');
  declare(
    program,
    'doctor',
    'check the database, a share and this host',
    async () => (await import('./commands/doctor.js')).doctor,
    'pathlock doctor /mnt/nas',
  ).argument('[dir]', 'default: the share around the current folder, if any');
}
