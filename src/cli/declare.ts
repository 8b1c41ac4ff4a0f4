import type { Command } from 'commander';
import { packageVersion } from '../support/package.js';
import { labelProcess } from '../support/process-label.js';

type Action = (...args: never[]) => Promise<number | void>;

/** The action gets the command's arguments, then its options, and may give an exit code. */
export function declare(
  parent: Command,
  name: string,
  description: string,
  load: () => Promise<Action>,
  ...lines: string[]
): Command {
  const command = addExamples(parent.command(name).description(description), ...lines);
  if (!['config', 'db'].includes(parent.name()) && name !== 'completion') addDatabaseOptions(command);
  return command.action(async () => {
    // The command that another runs is its last argument, which has the rest of the words.
    const program: unknown = command.registeredArguments.at(-1)?.name() === 'command' && command.processedArgs.at(-1);
    labelProcess(fullName(command), Array.isArray(program) ? (program[0] as string | undefined) : undefined);
    const options = { ...command.optsWithGlobals(), ...command.opts() };
    process.exitCode = (await (await load())(...([...(command.processedArgs as unknown[]), options] as never[]))) ?? 0;
  });
}

/** A command and all those below it. */
export function withSubcommands(command: Command): Command[] {
  return [command, ...command.commands.flatMap(withSubcommands)];
}

export function fullName(command: Command): string {
  return command.parent ? `${fullName(command.parent)} ${command.name()}` : command.name();
}

export function group(parent: Command, name: string, description: string, example: string): Command {
  return addExamples(parent.command(name).description(description), example);
}

export function addDatabaseOptions(command: Command): void {
  command
    .option('--database <url>', 'the PostgreSQL database; a password here shows in ps')
    .option('--config <file>', 'the config file (default: /etc/pathlock/config.yaml)');
}

/** For the man page, since commander keeps added help to itself. */
export const examplesOf = new WeakMap<Command, string[]>();

export function addExamples(command: Command, ...lines: string[]): Command {
  examplesOf.set(command, lines);
  return command.addHelpText(
    'after',
    `\nExample${lines.length > 1 ? 's' : ''}:\n${lines.map((line) => `  ${line}`).join('\n')}`,
  );
}

export function printVersion(): never {
  console.log(packageVersion());
  process.exit(0);
}
