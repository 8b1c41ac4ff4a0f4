import { messageOf, PathlockError } from '../support/errors.js';
import { formatDuration } from '../support/format-duration.js';

export const TOO_MANY_CONNECTIONS = '53300';
export const LOCK_NOT_AVAILABLE = '55P03';

/** The SQLSTATE of an error that the server sent, or of the one behind it. */
export function sqlState(error: unknown): string | undefined {
  if (error instanceof PathlockError) return sqlState(error.cause);
  return error instanceof Error && 'severity' in error && 'code' in error ? String(error.code) : undefined;
}

/** Whether the session is over: the connection broke, or the server ended it. */
export function endsSession(error: unknown): boolean {
  return /^(08|57P|25P03|$)/.test(sqlState(error) ?? '');
}

/** The session ended because this process did not run, while the database may have been well. */
export function stalled(label: string, ms: number): PathlockError {
  const message = `this process was stalled for ${formatDuration(ms)}, and could not renew its session with ${label}`;
  return new PathlockError('DATABASE_UNREACHABLE', message, {
    hint: 'If this host is often paused or overloaded, raise PATHLOCK_LEASE on all hosts.',
  });
}

export function turnedReadOnly(label: string): PathlockError {
  return new PathlockError('DATABASE_UNREACHABLE', `the database ${label} has become read-only`, {
    hint: 'After a switchover, make that address lead to the new primary.',
  });
}

export function unreachable(label: string, cause: unknown): PathlockError {
  return new PathlockError('DATABASE_UNREACHABLE', `cannot reach the database ${label}: ${messageOf(cause)}`, {
    hint:
      sqlState(cause) === TOO_MANY_CONNECTIONS
        ? 'Raise max_connections on the server, or the connection limit of the role.'
        : 'Check that PostgreSQL is running there and that this host may connect to it.',
    cause,
  });
}

/** A failure to connect: an outage, which may pass, or a set-up that someone has to mend. */
export function connectError(label: string, cause: unknown): PathlockError {
  if (cause instanceof PathlockError) return cause;
  const state = sqlState(cause) ?? '';
  const message = messageOf(cause);
  let hint: string | undefined;
  if (state === '3D000') hint = 'Create that database, or correct its name.';
  else if (['42704', '42601', '22023', '55P02'].includes(state))
    hint = 'Correct the options setting, or PGOPTIONS. In a URL, a space is %20.';
  else if (/^(28|42501)/.test(state) || /password|SASL|no such (user|database)/.test(message)) {
    hint = "Check the role, its password and the server's pg_hba.conf.";
  } else if (/altnames/.test(message)) {
    hint = "Connect by a host name that is in the server's certificate.";
  } else if (/certificate|SSL/.test(message)) {
    hint = "Check the server's TLS set-up. For a private CA, add ?sslmode=verify-full&sslrootcert=FILE to the URL.";
  }
  if (hint === undefined) return unreachable(label, cause);
  return new PathlockError('BAD_CONFIG', `cannot use the database ${label}: ${message}`, { hint, cause });
}

/** A statement that the server turned down. */
export function statementError(label: string, cause: unknown): PathlockError {
  const hints: Record<string, string> = {
    '42501': 'Use one role on all hosts, and let it create the schema pathlock: GRANT CREATE ON DATABASE ... TO ...',
    '53200': 'Raise max_locks_per_transaction on the server.',
    '53100': "Free some space on the server's disk.",
  };
  return new PathlockError('UNSAFE_DATABASE', `the database ${label} refused: ${messageOf(cause)}`, {
    hint: hints[sqlState(cause) ?? ''] ?? "See the server's log, and run pathlock doctor.",
    cause,
  });
}
