import { type Command, Option } from 'commander';
import { MAX_SLOTS } from '../locks/slots.js';
import { declare, printVersion } from './declare.js';
import { duration, integer, seconds } from './options.js';

export function declareLock(program: Command): void {
  const lock = declare(
    program,
    'lock',
    'run a command under a lock, like flock across hosts',
    async () => (await import('./commands/lock.js')).lock,
    'pathlock lock -w 30 /mnt/nas/repo createrepo_c /mnt/nas/repo',
    "pathlock lock --once-per 1d /mnt/nas/backup -c 'backup.sh >> backup.log'",
    'pathlock lock --name licences --slots 4 simulate',
    '( pathlock lock 9; make-report ) 9>/mnt/nas/report.lock',
  );
  const alias = (flags: string, of: string, value: boolean): void => {
    const option = new Option(flags).hideHelp();
    lock.addOption(option).on(`option:${option.name()}`, () => lock.setOptionValue(of, value));
  };
  // As in flock, the last of -s, -x and -u counts.
  for (const mode of ['shared', 'exclusive', 'e'])
    lock.on(`option:${mode}`, () => lock.setOptionValue('unlock', false));
  const forms = ['<path> <command...>', '<path> -c <shell command>', '--name <name> <command...>', '<descriptor>'];
  lock
    .usage(forms.map((form) => `[options] ${form}`).join('\n       pathlock lock '))
    .passThroughOptions()
    .argument('[words...]')
    .option('-s, --shared', 'take a shared lock')
    .option('-x, --exclusive', 'take an exclusive lock (the default)')
    .on('option:exclusive', () => lock.setOptionValue('shared', false))
    .option('-u, --unlock', "release a descriptor's lock")
    .option('-n, --nonblock', 'fail rather than wait')
    .option('-w, --timeout <secs>', 'wait this long at most, for the lock and for the database', seconds)
    .option('-E, --conflict-exit-code <number>', 'the exit code after a conflict or timeout', integer(0, 255), 1)
    .option('-o, --close', 'accepted for flock: the command never inherits the lock')
    .option('--verbose', 'say who holds the lock, and how long getting it took')
    .option('--name <name>', 'lock a name in the place of a path; this needs no share')
    .option(
      '--slots <number>',
      'let this many holders in at once; PATHLOCK_SLOT tells each which it has',
      integer(1, MAX_SLOTS),
    )
    .option('--also <path>', 'lock this path too; repeat it for more', (path, paths: string[] = []) => [...paths, path])
    .option('--once-per <duration>', 'skip the command if it has succeeded on any host within this period', duration)
    .option('--force', 'with --once-per: run it now in any case, and do not count the run')
    .option('-V, --version', 'print the version')
    .on('option:version', printVersion)
    .addOption(new Option('-c, --command <text>').hideHelp())
    .addOption(new Option('--keeper').hideHelp())
    .addOption(new Option('-F, --no-fork').hideHelp());
  alias('-e', 'shared', false);
  alias('--nb', 'nonblock', true);
  alias('--nonblocking', 'nonblock', true);
  lock.addOption(new Option('--wait <secs>').argParser(seconds).hideHelp());
}
