import { toWire, type WireError } from '../../support/wire-error.js';
import { tasks } from './tasks.js';

export type TaskOutcome = { value: unknown } | { error: WireError };

/** What a thread of run-task.ts does. */
export function run({ name, input }: { name: keyof typeof tasks; input: never }): TaskOutcome {
  try {
    return { value: tasks[name](input) };
  } catch (error) {
    return { error: toWire(error) };
  }
}
