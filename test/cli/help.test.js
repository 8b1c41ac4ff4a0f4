import { expect } from 'vitest';
import { fullName, withSubcommands } from '../../dist/cli/declare.js';
import { buildProgram } from '../../dist/cli/program.js';
import { PROJECT } from '../support/child.js';
import { told } from '../support/operator.js';
import { test } from '../support/world.js';

test('help puts every command in a group', async ({ world }) => {
  const help = await told(world, '--help');
  expect(help).toMatch(/\nActing on it:\n +retry /);
  expect(help).not.toContain('Commands:');
});

test('every command has help with an example', () => {
  const commands = withSubcommands(buildProgram());
  expect(commands.length).toBeGreaterThan(30);
  for (const command of commands) {
    let help = '';
    command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
    expect(help, fullName(command)).toMatch(/^Examples?:\n {2}.*pathlock /m);
  }
});

test('the man page has every command and option, and groff finds no fault in it', async ({ world }) => {
  const { stdout, stderr } = await world.spawn([
    'groff',
    '-ww',
    '-man',
    '-Tascii',
    '-P-cbou',
    '-rLL=200n',
    `${PROJECT}/dist/pathlock.1`,
  ]).done;
  expect(stderr).toBe('');
  for (const command of withSubcommands(buildProgram())) {
    expect(stdout).toContain(fullName(command));
    for (const { flags, hidden } of command.options) if (!hidden) expect(stdout).toContain(flags);
  }
  expect(stdout).toContain(`-- jq '.api = "2.4"'`);
});

/** Each types a line into its shell's own completion, and prints what is offered. */
const SHELLS = {
  bash: (script, line) => [
    'bash',
    '-c',
    `. ${script}; COMP_WORDS=(${line.replace(/ $/, ' ""')}); COMP_CWORD=$((\${#COMP_WORDS[@]} - 1)); _pathlock; printf '%s\\n' "\${COMPREPLY[@]}"`,
  ],
  fish: (script, line) => ['fish', '--no-config', '-c', `source ${script}; complete -C '${line}'`],
  zsh: (script, line) => [
    'zsh',
    '-fc',
    `zmodload zsh/zpty; zpty z zsh -f
     zpty -w z 'autoload compinit; compinit -Du; . ${script}; compadd() { builtin compadd -O found "$@"; print -l "" $found }; comppostfuncs=(exit)'
     zpty -wn z $'${line}\\t'; while zpty -r z text; do print -rn -- $text; done`,
  ],
};

test.for(Object.keys(SHELLS))('%s completes commands, options and their values', async (shell, { world }) => {
  const script = world.write('../completion', await told(world, 'completion', shell));
  const offers = async (line) => (await world.spawn(SHELLS[shell](script, line)).done).stdout.match(/^[\w-]+(?=\s)/gm);
  expect(await offers('pathlock dis')).toContain('dismiss');
  expect(await offers('pathlock rule p')).toContain('pause');
  expect(await offers('pathlock status --ch')).toContain('--check');
  expect(await offers('pathlock queue list mail --status fa')).toContain('failed');
  expect((await offers('pathlock status p')) ?? []).not.toContain('pause');
});
