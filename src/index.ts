export { openLocks } from './library/named-locks.js';
export { openQueue } from './library/queue.js';
export { openShare } from './library/share.js';
export type * from './library/types.js';
export type { Job, PushOptions, QueueCounts } from './queue/job.js';
export { type ErrorCode, PathlockError } from './support/errors.js';
export type * from './rules/handler.js';
