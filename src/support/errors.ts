import { hidePasswords } from './text.js';

/** Every kind of failure, with the exit code that the CLI gives it. */
export const exitCodes = {
  TIMEOUT: 1,
  CONFLICT: 1,
  COMMAND_FAILED: 1,
  INVALID_ARGUMENT: 64,
  NESTED_LOCK: 64,
  CLOSED: 64,
  OVER_LIMIT: 64,
  BAD_DESCRIPTOR: 65,
  CANNOT_OPEN: 66,
  INVALID_CONTENT: 66,
  CANNOT_RUN: 69,
  WRITE_FAILED: 74,
  SHARE_HUNG: 74,
  DATABASE_UNREACHABLE: 75,
  LOCK_LOST: 76,
  BAD_CONFIG: 78,
  NOT_A_SHARE: 78,
  WRONG_DATABASE: 78,
  UNSAFE_DATABASE: 78,
  OUTCOME_UNKNOWN: 79,
} as const;

export type ErrorCode = keyof typeof exitCodes;

export interface ErrorDetails {
  /** What to do about it. */
  hint: string;
  path?: string | undefined;
  cause?: unknown;
}

export class PathlockError extends Error {
  override readonly name = 'PathlockError';
  readonly code: ErrorCode;
  readonly hint: string;
  readonly path: string | undefined;

  constructor(code: ErrorCode, message: string, { hint, path, cause }: ErrorDetails) {
    const shown = hidePasswords(message);
    // A cause would quote the password again.
    super(shown, cause === undefined || shown !== message ? undefined : { cause });
    this.code = code;
    this.hint = hidePasswords(hint);
    this.path = path && hidePasswords(path);
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is PathlockError {
  return error instanceof PathlockError && codes.includes(error.code);
}

export function invalidArgument(message: string, hint: string): PathlockError {
  return new PathlockError('INVALID_ARGUMENT', message, { hint });
}

export function checkNumber(name: string, value: number, least: number, max: number, { whole = false } = {}): number {
  if (typeof value === 'number' && value >= least && value <= max && (!whole || Number.isInteger(value))) return value;
  throw invalidArgument(`${name} cannot be ${value}`, `Give a ${whole ? 'whole ' : ''}number from ${least} to ${max}.`);
}

export function closedError(what: string): PathlockError {
  return new PathlockError('CLOSED', `${what} is closed`, { hint: 'Call close() last, or open it again.' });
}

/** For the few places that lean on something which Node or a library does not promise to keep. */
export function missingInternal(what: string): PathlockError {
  return new PathlockError('BAD_CONFIG', `pathlock needs ${what}, which this installation lacks`, {
    hint: 'Install pathlock with the dependencies that it names, on a version of Node that it supports.',
  });
}

export function messageOf(error: unknown): string {
  // A refused connection to a name with several addresses is an AggregateError with no message.
  if (error instanceof AggregateError && !error.message) return messageOf(error.errors[0]);
  return error instanceof Error ? error.message : String(error);
}

/** The cause and, where there is one, the cure. */
export function explain(error: unknown): string {
  return error instanceof PathlockError ? `${error.message}. ${error.hint}` : messageOf(error);
}
