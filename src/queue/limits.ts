import { invalidArgument } from '../support/errors.js';

export const MAX_MESSAGE_BYTES = 8 << 20;
export const CHANNEL = 'pathlock_queue';
/** The start of the names of agents' own queues. */
export const RESERVED_PREFIX = 'pathlock:';

export function checkQueueName(name: string): void {
  if (typeof name === 'string' && /^[^\p{Cc}\p{Cs}]{1,200}$/u.test(name) && !name.startsWith(RESERVED_PREFIX)) return;
  throw invalidArgument(
    `${JSON.stringify(name)} is not a valid queue name`,
    `Use 1 to 200 characters, with no control characters, not starting with "${RESERVED_PREFIX}".`,
  );
}
