import { type Command, Option } from 'commander';
import { declare } from './declare.js';
import { seconds } from './options.js';

export function declareFileCommands(program: Command): void {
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
    'upgrade',
    'move a share to the latest format, and shut earlier releases out; it can take minutes',
    async () => (await import('./commands/upgrade.js')).upgrade,
    'pathlock upgrade /mnt/nas',
  ).argument('<dir>');
  declare(
    program,
    'update',
    'rewrite a file through a filter: old content on its stdin, new from its stdout',
    async () => (await import('./commands/update.js')).update,
    "pathlock update --initial '{}' /mnt/nas/versions.json -- jq '.api = \"2.4\"'",
    `pathlock update data.csv --also data.sum -- sh -c 'sort -o "$1" "$1" && cksum < "$1" > "$2"' sh`,
  )
    .usage('[options] <path> -- <command...>')
    .argument('<path>')
    .argument('<command...>')
    .addOption(wait())
    .option(
      '--also <path>',
      'change this file in the same commit; the command then edits copies, named by its last arguments',
      (path: string, earlier: string[] = []) => [...earlier, path],
    )
    .option('--initial <text>', 'what the filter gets if the file is absent or empty')
    .option('--allow-empty', 'let the filter leave the file empty')
    .addOption(new Option('--print', 'print the new content once it is committed').conflicts('also'));
  declare(
    program,
    'read',
    'print the latest version of a file',
    async () => (await import('./commands/read.js')).read,
    'pathlock read /mnt/nas/state.json --etag-to state.etag > state.json',
  )
    .argument('<path>')
    .addOption(wait())
    .option('--etag-to <file>', "write the version's ETag there, for write --if-match");
  declare(
    program,
    'edit',
    'change a file in your editor, and commit it unless someone else has changed it meanwhile',
    async () => (await import('./commands/edit.js')).edit,
    "pathlock edit /mnt/nas/config.json --check 'jq empty'",
  )
    .argument('<path>')
    .addOption(wait())
    .option(
      '--check <command>',
      'commit only if this shell command succeeds; it gets the copy as its last argument and on stdin',
    )
    .option('--allow-empty', 'let the edit empty the file');
  declare(
    program,
    'append',
    "append stdin to a file, or a command's output if it succeeds",
    async () => (await import('./commands/update.js')).append,
    'echo "$HOSTNAME done" | pathlock append /mnt/nas/log.txt',
    'my-service | pathlock append --lines /mnt/nas/service.log',
  )
    .usage('[options] <path> [-- <command...>]')
    .argument('<path>')
    .argument('[command...]')
    .addOption(wait())
    .option(
      '--lines',
      'append whole lines as they arrive, also from a command that fails, and wait out any failure unless -w is given',
    );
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
    .option('--allow-empty', 'let empty input empty the file')
    .option('--if-match <etag>', 'write only if the file is still that version; otherwise exit 1')
    .addOption(new Option('--if-absent', 'write only if there is no such file; otherwise exit 1').conflicts('ifMatch'));
  declare(
    program,
    'mv',
    'give a file another name, in the place of any file that has it',
    async () => (await import('./commands/move.js')).move,
    'pathlock mv /mnt/nas/draft.json /mnt/nas/live/config.json',
  )
    .argument('<from>')
    .argument('<to>')
    .addOption(wait());
  declare(
    program,
    'rm',
    'remove a file',
    async () => (await import('./commands/move.js')).remove,
    'pathlock rm /mnt/nas/state.json',
  )
    .argument('<path>')
    .addOption(wait())
    .option('-f, --force', 'succeed if it is not there');
  declare(
    program,
    'key',
    "print a path's advisory lock key",
    async () => (await import('./commands/key.js')).key,
    'pathlock key /mnt/nas/state.json',
  ).argument('<path>');
}
