import { checkNumber } from '../support/errors.js';

export interface Job<Message = unknown> {
  /** The same on every attempt. */
  readonly id: number;
  /** From 1. */
  readonly attempt: number;
  /** An integer that a `number` would round is a `bigint`. */
  readonly message: Message;
  /** The message as the text that was pushed, with every digit. */
  readonly json: string;
  /** Aborts if the claim is lost, after which another consumer gets the job. */
  readonly signal: AbortSignal;
}

export interface PushOptions {
  /** Milliseconds before the message may be delivered. */
  delay?: number | undefined;
  /** Drop this message if the queue has a waiting one with the same key. If that one is running, this one runs after it. */
  dedupKey?: string | undefined;
}

export interface QueueCounts {
  /** Ready to be delivered. */
  pending: number;
  delayed: number;
  running: number;
  done: number;
  failed: number;
  /** For how long the first message that is ready has been so. */
  oldestMs: number | null;
}

export const MESSAGE_STATUSES = ['failed', 'running', 'pending', 'delayed', 'done'] as const;
export type MessageStatus = (typeof MESSAGE_STATUSES)[number];

export type Handler<Message = unknown> = (job: Job<Message>) => unknown;

export interface RetryPolicy {
  /** How many times a job is tried in all. */
  attempts: number;
  /** Milliseconds before the second try. It doubles with each further one, up to an hour. */
  backoff: number;
}

export const USUAL_RETRY: RetryPolicy = { attempts: 5, backoff: 1000 };
export const USUAL_KEEP_DONE_MS = 86_400_000;

const MAX_BACKOFF_MS = 3_600_000;

/** A policy that a caller has given, with the usual values for what it leaves out. */
export function checkRetry(given: { attempts?: number | undefined; backoff?: number | undefined } = {}): RetryPolicy {
  return {
    attempts: checkNumber('retry.attempts', given.attempts ?? USUAL_RETRY.attempts, 1, 1_000_000, { whole: true }),
    backoff: checkNumber('retry.backoff', given.backoff ?? USUAL_RETRY.backoff, 0, 365 * 86_400_000),
  };
}

export function backoffMs({ backoff }: RetryPolicy, attempt: number): number {
  return Math.min(backoff * 2 ** Math.min(attempt - 1, 32), Math.max(backoff, MAX_BACKOFF_MS));
}

/** Thrown by a handler to fail its job without further attempts. */
export class GiveUp extends Error {}

/** Thrown by a handler whose worker has died or frozen. The attempt counts, and the next one starts at once. */
export class WorkerGone extends Error {}

/** Thrown by a handler to put its job back without using up an attempt. */
export class Postpone extends Error {
  readonly delayMs: number;

  constructor(reason: string, delayMs: number) {
    super(reason);
    this.delayMs = delayMs;
  }
}
