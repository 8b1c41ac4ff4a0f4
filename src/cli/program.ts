import { Command, Option } from 'commander';
import { packageVersion } from '../support/package.js';
import { hidePasswords, printableLines } from '../support/text.js';
import { duration, integer, seconds } from './options.js';

type Action = (...values: never[]) => Promise<number | void>;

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

function declareFileCommands(program: Command): void {
  const wait = (): Option =>
    new Option(
      '-w, --timeout <secs>',
      'give up if the file stays locked (exit code 1) or the database away (75) this long',
    ).argParser(seconds);
  declare(
    program,
    'init',
    'make a folder a share',
    async () => (await import('./commands/init.js')).init,
    'pathlock init /mnt/nas',
  )
    .argument('<dir>')
    .option('--rebind', 'bind the share to the database that you name; its old one must be out of use');
  declare(
    program,
    'update',
    'rewrite a file through a filter: old content on its stdin, new from its stdout',
    async () => (await import('./commands/update.js')).update,
    "pathlock update --initial '{}' /mnt/nas/versions.json -- jq '.api = \"2.4\"'",
  )
    .usage('[options] <path> -- <command...>')
    .argument('<path>')
    .argument('<command...>')
    .addOption(wait())
    .option('--initial <text>', 'what the filter gets if the file is absent or empty')
    .option('--allow-empty', 'let the filter leave the file empty');
  declare(
    program,
    'append',
    "append stdin to a file, or a command's output if it succeeds",
    async () => (await import('./commands/update.js')).append,
    'echo "$HOSTNAME done" | pathlock append /mnt/nas/log.txt',
  )
    .usage('[options] <path> [-- <command...>]')
    .argument('<path>')
    .argument('[command...]')
    .addOption(wait());
  declare(
    program,
    'write',
    "replace a file with a command's output if it succeeds, or with stdin",
    async () => (await import('./commands/update.js')).write,
    'pathlock write /mnt/nas/report.html -- make-report',
  )
    .usage('[options] <path> [-- <command...>]')
    .argument('<path>')
    .argument('[command...]')
    .addOption(wait())
    .option('--allow-empty', 'let empty input empty the file');
  declare(
    program,
    'key',
    "print a path's advisory lock key",
    async () => (await import('./commands/key.js')).key,
    'pathlock key /mnt/nas/state.json',
  ).argument('<path>');
}

function declareLock(program: Command): void {
  const lock = declare(
    program,
    'lock',
    'run a command under a lock, like flock across hosts',
    async () => (await import('./commands/lock.js')).lock,
    'pathlock lock -w 30 /mnt/nas/repo createrepo_c /mnt/nas/repo',
    "pathlock lock --once-per 1d /mnt/nas/backup -c 'backup.sh >> backup.log'",
  );
  const alias = (flags: string, of: string, value: boolean): void => {
    const option = new Option(flags).hideHelp();
    lock.addOption(option).on(`option:${option.name()}`, () => lock.setOptionValue(of, value));
  };
  lock
    .usage('[options] <path> <command...>\n       pathlock lock [options] <path> -c <shell command>')
    .passThroughOptions()
    .argument('<path>')
    .argument('[command...]')
    .option('-s, --shared', 'take a shared lock')
    .option('-x, --exclusive', 'take an exclusive lock (the default)')
    .on('option:exclusive', () => lock.setOptionValue('shared', false))
    .option('-n, --nonblock', 'fail rather than wait')
    .option('-w, --timeout <secs>', 'wait this long at most, for the lock and for the database', seconds)
    .option('-E, --conflict-exit-code <number>', 'the exit code after a conflict or timeout', integer(0, 255), 1)
    .option('-o, --close', 'accepted for flock: the command never inherits the lock')
    .option('--verbose', 'say who holds the lock, and how long getting it took')
    .option('--also <path>', 'lock this path too; repeat it for more', (path, paths: string[] = []) => [...paths, path])
    .option('--once-per <duration>', 'skip the command if it has succeeded on any host within this period', duration)
    .option('-V, --version', 'print the version')
    .on('option:version', printVersion)
    .addOption(new Option('-u, --unlock').hideHelp())
    .addOption(new Option('-F, --no-fork').hideHelp());
  alias('-e', 'shared', false);
  alias('--nb', 'nonblock', true);
  alias('--nonblocking', 'nonblock', true);
  lock.addOption(new Option('--wait <secs>').argParser(seconds).hideHelp());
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

/** The action gets the command's arguments, then its options, and may give an exit code. */
function declare(
  parent: Command,
  name: string,
  description: string,
  load: () => Promise<Action>,
  ...lines: string[]
): Command {
  const command = parent
    .command(name)
    .description(description)
    .addHelpText('after', examples(...lines));
  if (!['config', 'db'].includes(parent.name())) addDatabaseOptions(command);
  return command.action(async () => {
    const options = { ...command.optsWithGlobals(), ...command.opts() };
    process.exitCode = (await (await load())(...([...(command.processedArgs as unknown[]), options] as never[]))) ?? 0;
  });
}

function group(parent: Command, name: string, description: string, example: string): Command {
  return parent.command(name).description(description).addHelpText('after', examples(example));
}

function addDatabaseOptions(command: Command): void {
  command
    .option('--database <url>', 'the PostgreSQL database; a password here shows in ps')
    .option('--config <file>', 'the config file (default: /etc/pathlock/config.yaml)');
}

function examples(...lines: string[]): string {
  return `\nExample${lines.length > 1 ? 's' : ''}:\n${lines.map((line) => `  ${line}`).join('\n')}`;
}

function printVersion(): never {
  console.log(packageVersion());
  process.exit(0);
}
