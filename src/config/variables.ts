import { variable } from './environment.js';

/** `${NAME}` or `${NAME:-otherwise}`. With a second `$` in front, it is plain text. */
const VARIABLE = /\$(\$)?\{\s*([A-Za-z_]\w*)\s*(?::-([^}]*))?\}/g;

/** Gives the cause instead if a variable is not set: an empty part would make a path lead somewhere else. */
export function expandVariables(text: string): string | { mistake: string } {
  let unset: string | undefined;
  const expanded = text.replace(VARIABLE, (whole, isEscaped: string | undefined, name: string, otherwise?: string) =>
    isEscaped ? whole.slice(1) : (variable(name) ?? otherwise ?? (unset = name)),
  );
  return unset === undefined
    ? expanded
    : { mistake: `the variable ${unset} is not set. Set it, or write \${${unset}:-DEFAULT}` };
}
