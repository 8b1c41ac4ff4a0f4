import type { Command } from 'commander';
import { shellWord } from '../../support/text.js';
import { fullName, withSubcommands } from '../declare.js';
import { write } from '../output.js';

// The scripts are plain data, so that a key press starts no process. Each finds the command that the words so far have
// named, offers its subcommands or options, and leaves any other word to the shell's completion of file names.

type Offer = [word: string, description: string];

interface Offers {
  /** As in `pathlock queue list`. */
  command: string;
  words: Offer[];
  options: Offer[];
  /** For each option that has only certain values. */
  values: [option: string, choices: string[]][];
}

const SCRIPTS = { bash: forBash, zsh: forZsh, fish: forFish };

export function completion(program: Command): (shell: keyof typeof SCRIPTS) => Promise<void> {
  return (shell) => write(SCRIPTS[shell](withSubcommands(program).map(offersOf)));
}

function offersOf(command: Command): Offers {
  const options = command
    .createHelp()
    .visibleOptions(command)
    .filter(({ long }) => long);
  return {
    command: fullName(command),
    words: [
      ...command.commands.map((sub): Offer => [sub.name(), sub.description()]),
      ...command.registeredArguments.flatMap(({ argChoices = [] }) =>
        argChoices.map((choice): Offer => [choice, choice]),
      ),
    ],
    options: options.map(({ long, description }) => [long!, description]),
    values: options.flatMap(({ long, argChoices }) => (argChoices ? [[long!, argChoices] as [string, string[]]] : [])),
  };
}

/** The branches of a `case` on "COMMAND:" for a word, "COMMAND:-" for an option, and "COMMAND:OPTION" for its value. */
function branches(all: Offers[], assign: (offers: Offer[]) => string): string {
  const cases = all.flatMap(({ command, words, options, values }): [string, Offer[]][] => [
    [`${command}:`, words],
    [`${command}:-`, options],
    ...values.map(([option, choices]): [string, Offer[]] => [
      `${command}:${option}`,
      choices.map((choice) => [choice, choice]),
    ]),
  ]);
  return cases
    .flatMap(([key, offers]) => (offers.length > 0 ? `    ${shellWord(key)}) ${assign(offers)} ;;` : []))
    .join('\n');
}

/** Shell code that sets `named` and `kind` from `before`, which has the earlier words, and from `current`. */
function findCommand(all: Offers[]): string {
  return `  local named=pathlock kind= word
  for word in "\${before[@]}"; do
    kind=
    case "$named $word" in
      ${all.map(({ command }) => shellWord(command)).join('|')}) named="$named $word" ;;
      *' --') named= ;;
      *' --'*) kind=$word ;;
    esac
  done
  case $current in -*) kind=- ;; esac`;
}

function forBash(all: Offers[]): string {
  return `_pathlock() {
  local before=("\${COMP_WORDS[@]:1:COMP_CWORD-1}") current=\${COMP_WORDS[COMP_CWORD]} offers=
${findCommand(all)}
  case "$named:$kind" in
${branches(all, (offers) => `offers='${offers.map(([word]) => word).join(' ')}'`)}
  esac
  COMPREPLY=($(compgen -W "$offers" -- "$current"))
}
complete -o default -F _pathlock pathlock
`;
}

function forZsh(all: Offers[]): string {
  return `#compdef pathlock
_pathlock() {
  local -a before offers
  local current=\${words[CURRENT]}
  before=("\${(@)words[2,CURRENT-1]}")
${findCommand(all)}
  case "$named:$kind" in
${branches(all, (offers) => `offers=(${offers.map((offer) => shellWord(offer.join(':'))).join(' ')})`)}
  esac
  if (( $#offers )); then _describe pathlock offers; else _files; fi
}
if [[ $funcstack[1] = _pathlock ]]; then _pathlock "$@"; else compdef _pathlock pathlock; fi
`;
}

function forFish(all: Offers[]): string {
  const quote = (text: string): string => `'${text.replace(/['\\]/g, '\\$&')}'`;
  const lines = all.flatMap(({ command, words, options, values }) => {
    const start = `complete -c pathlock -n ${quote(`__pathlock_is "${command}"`)}`;
    return [
      ...words.map(([word, description]) => `${start} -f -a ${word} -d ${quote(description)}`),
      ...options.map(([option, description]) => `${start} -l ${option.slice(2)} -d ${quote(description)}`),
      ...values.map(([option, choices]) => `${start} -l ${option.slice(2)} -x -a ${quote(choices.join(' '))}`),
    ];
  });
  return `function __pathlock_is
    set -l named pathlock
    for word in (commandline -opc)[2..]
        contains -- "$named $word" ${all.map(({ command }) => quote(command)).join(' ')}; and set named "$named $word"
    end
    test "$named" = "$argv[1]"
end
${lines.join('\n')}
`;
}
