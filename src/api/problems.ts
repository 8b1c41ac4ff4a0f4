import { STATUS_CODES } from 'node:http';
import { PreconditionFailed } from '../files/etag.js';
import { rootErrno } from '../support/errno.js';
import { type ErrorCode, PathlockError } from '../support/errors.js';

/** An error whose HTTP status does not follow from its code. */
export class Problem extends PathlockError {
  readonly status: number;
  readonly headers: Record<string, string>;

  constructor(status: number, code: ErrorCode, message: string, hint: string, headers: Record<string, string> = {}) {
    super(code, message, { hint });
    this.status = status;
    this.headers = headers;
  }
}

/** The body of an error, as RFC 9457 has it. */
export interface ProblemDetails {
  title: string | undefined;
  status: number;
  detail: string;
  code: ErrorCode;
  hint: string;
  path: string | undefined;
}

const BY_CODE: Partial<Record<ErrorCode, number>> = {
  INVALID_ARGUMENT: 400,
  NOT_A_SHARE: 403,
  CONFLICT: 409,
  NESTED_LOCK: 409,
  CANNOT_OPEN: 409,
  LOCK_LOST: 410,
  OVER_LIMIT: 413,
  INVALID_CONTENT: 422,
  TIMEOUT: 423,
  WRITE_FAILED: 500,
  OUTCOME_UNKNOWN: 500,
};

const BY_ERRNO: Record<string, number> = { EACCES: 403, EPERM: 403, EROFS: 403, ENOSPC: 507, EDQUOT: 507 };

export function detailsOf(error: PathlockError): ProblemDetails {
  const { code, message, hint, path } = error;
  const status = statusOf(error);
  return { title: STATUS_CODES[status], status, detail: message, code, hint, path };
}

/** An error that no table lists is about the database, the mount or the server, and so gets 503. */
function statusOf(error: PathlockError): number {
  if (error instanceof Problem) return error.status;
  if (error instanceof PreconditionFailed) return 412;
  const isCertain = error.code !== 'OUTCOME_UNKNOWN';
  return (isCertain ? BY_ERRNO[rootErrno(error) ?? ''] : undefined) ?? BY_CODE[error.code] ?? 503;
}

export function notFound(path: string): Problem {
  return new Problem(404, 'CANNOT_OPEN', `${path} does not exist`, 'Check the path.');
}

export function holdLost(why: string): PathlockError {
  const hint = 'Someone else may hold it now, and this request has changed nothing. Start again, and renew in time.';
  return new PathlockError('LOCK_LOST', `the hold has ended: ${why}`, { hint });
}
