import type { Command } from 'commander';
import { packageVersion } from '../support/package.js';

type Action = (...args: never[]) => Promise<number | void>;

/** The action gets the command's arguments, then its options, and may give an exit code. */
export function declare(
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

export function group(parent: Command, name: string, description: string, example: string): Command {
  return parent.command(name).description(description).addHelpText('after', examples(example));
}

export function addDatabaseOptions(command: Command): void {
  command
    .option('--database <url>', 'the PostgreSQL database; a password here shows in ps')
    .option('--config <file>', 'the config file (default: /etc/pathlock/config.yaml)');
}

export function examples(...lines: string[]): string {
  return `\nExample${lines.length > 1 ? 's' : ''}:\n${lines.map((line) => `  ${line}`).join('\n')}`;
}

export function printVersion(): never {
  console.log(packageVersion());
  process.exit(0);
}
