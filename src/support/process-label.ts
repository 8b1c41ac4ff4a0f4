import path from 'node:path';

// What `status` shows as a lock holder's command. Arguments may have secrets in them, so it has only programs' names.

let label = [
  process.argv0,
  process.execArgv.some((flag) => /^(-e|-p|--eval|--print)\b/.test(flag)) ? '' : (process.argv[1] ?? ''),
]
  .map((program) => path.basename(program))
  .join(' ')
  .trim();

export const processLabel = (): string => label;

/** `program` may be a line of shell. Only its first word is used, and only if that is a plain name. */
export function labelProcess(command: string, program = ''): void {
  label = `${command} ${path.basename(/^\s*([\w./+-]+)(\s|$)/.exec(program)?.[1] ?? '')}`.trim();
}
