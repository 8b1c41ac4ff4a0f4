import { Argument, Command } from 'commander';
import { hidePasswords, printableLines } from '../support/text.js';
import { addDatabaseOptions, addExamples, declare, group, printVersion } from './declare.js';
import { declareFileCommands } from './file-commands.js';
import { declareLock } from './lock-command.js';
import { declareInspection, declareVerbs } from './operator-commands.js';
import { declareQueueCommands } from './queue-commands.js';

/** The headings of `--help` and of the man page. */
const GROUPS = {
  'Setting up:': ['init', 'upgrade', 'config', 'db', 'completion'],
  'Changing files:': ['update', 'read', 'edit', 'append', 'write', 'mv', 'rm'],
  'Locks:': ['lock', 'key'],
  'Running work:': ['agent', 'serve', 'queue'],
  'Finding out what is wrong:': ['status', 'ui', 'failed', 'why', 'doctor'],
  'Acting on it:': ['retry', 'dismiss', 'cancel', 'rule'],
};

/** Declares every command. Each one's code is loaded only when it is run. */
export function buildProgram(firstWord?: string): Command {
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
    .configureHelp({ subcommandTerm: (command) => command.name() });
  addExamples(program, 'pathlock init /mnt/nas', "pathlock update /mnt/nas/state.json -- jq '.runs += 1'");
  addDatabaseOptions(program);
  declareFileCommands(program);
  declareLock(program);
  // These are the ones that run in shell loops, where declaring the rest would be a cost on every turn.
  if (program.commands.some((command) => command.name() === firstWord)) return program;
  declareAgentCommands(program);
  declareQueueCommands(program);
  declareInspection(program);
  declareVerbs(program);
  declare(
    program,
    'completion',
    'print the script that completes these commands in a shell',
    async () => (await import('./commands/completion.js')).completion(program),
    'source <(pathlock completion bash)',
    'pathlock completion fish > ~/.config/fish/completions/pathlock.fish',
  ).addArgument(new Argument('<shell>').choices(['bash', 'zsh', 'fish']));
  program.commandsGroup('Setting up:').helpCommand('help [command]', "show a command's options and examples");
  for (const [heading, names] of Object.entries(GROUPS))
    for (const command of program.commands) if (names.includes(command.name())) command.helpGroup(heading);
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
