import { pathToFileURL } from 'node:url';
import type { RuleConfig } from '../config/config.js';
import { messageOf, PathlockError } from '../support/errors.js';
import type { RuleContext } from './context.js';

/** Imports a rule's module, if it has one. */
export async function loadHandler({ name, action: { program } }: RuleConfig): Promise<RuleContext['handler']> {
  if (!program || !('module' in program)) return undefined;
  const hint = 'It has to export a function by default: export default async function (context) { ... }';
  const { default: handler } = (await import(pathToFileURL(program.module).href).catch((cause: unknown) => {
    throw new PathlockError('BAD_CONFIG', `rule ${name}: cannot load ${program.module}: ${messageOf(cause)}`, {
      hint,
      cause,
    });
  })) as { default?: unknown };
  if (typeof handler !== 'function')
    throw new PathlockError('BAD_CONFIG', `rule ${name}: ${program.module} exports no function`, { hint });
  return handler as RuleContext['handler'];
}
