import type { Command } from 'commander';
import { exitCodes } from '../support/errors.js';
import { packageVersion } from '../support/package.js';
import { examplesOf, fullName, withSubcommands } from './declare.js';

/** pathlock(1), from the same definitions as `--help`. */
export function manPage(program: Command): string {
  const common = program.options.map(({ long }) => long);
  const headings = [...new Set(program.commands.map((command) => command.helpGroup()))];
  const commandsUnder = (heading: string): Command[] =>
    program.commands
      .filter((command) => command.helpGroup() === heading)
      .flatMap(withSubcommands)
      .filter(({ commands }) => commands.length === 0);
  const statuses = [...new Set(Object.values(exitCodes))].map((status) =>
    item(
      String(status),
      Object.entries(exitCodes)
        .flatMap(([code, each]) => (each === status ? code : []))
        .join(', '),
    ),
  );
  return [
    `.TH PATHLOCK 1 "" "pathlock ${packageVersion()}"`,
    '.SH NAME',
    `pathlock \\- ${escape(program.description())}`,
    '.SH SYNOPSIS',
    `\\fBpathlock\\fR ${escape(program.usage())}`,
    '.SH OPTIONS',
    ...options(program, []),
    ...headings.flatMap((heading) => [
      `.SH ${heading.replace(':', '').toUpperCase()}`,
      ...commandsUnder(heading).flatMap((command) => describe(command, common)),
    ]),
    '.SH EXIT STATUS',
    'A command that pathlock runs passes on its own status. Otherwise each kind of error has its own:',
    ...statuses,
    '.SH SEE ALSO',
    'flock(1), and the manual in the folder docs of the package.',
    '',
  ].join('\n');
}

function describe(command: Command, common: (string | undefined)[]): string[] {
  const help = command.createHelp();
  const description = command.description();
  return [
    `.SS ${escape(fullName(command))}`,
    literal(`${fullName(command)} ${command.usage()}`.split(/\n */)),
    '.PP',
    escape(`${description[0]!.toUpperCase()}${description.slice(1)}.`),
    ...command.registeredArguments
      .filter((each) => each.description)
      .map((each) => item(each.name(), help.argumentDescription(each))),
    ...options(command, common),
    '.PP',
    'For example:',
    '.RS',
    literal(examplesOf.get(command) ?? []),
    '.RE',
  ];
}

function options(command: Command, except: (string | undefined)[]): string[] {
  const help = command.createHelp();
  return command.options
    .filter(({ hidden, long }) => !hidden && !except.includes(long))
    .map((option) => item(option.flags, help.optionDescription(option)));
}

const item = (term: string, text: string): string => `.TP\n\\fB${escape(term)}\\fR\n${escape(text)}`;

const literal = (lines: string[]): string => ['.nf', ...lines.map(escape), '.fi'].join('\n');

/** roff would turn these into typographic marks, which a shell does not take. */
function escape(text: string): string {
  const escapes: Record<string, string> = { '\\': '\\e', '-': '\\-', "'": '\\(aq', '~': '\\(ti' };
  return text.replace(/[\\'~-]/g, (character) => escapes[character]!).replace(/^\./, '\\&.');
}
