import { type UserInfo, userInfo } from 'node:os';
import { PathlockError } from '../support/errors.js';
import { formatDuration } from '../support/format-duration.js';
import { DURATION_HINT, parseDuration } from '../support/time.js';

export const DEFAULT_CONFIG_FILE = '/etc/pathlock/config.yaml';

/** A variable's value without stray spaces. An empty one counts as unset. */
export function variable(name: string): string | undefined {
  return process.env[name]?.trim() || undefined;
}

/** A container may run under a uid that has no account. */
export function currentUser(): UserInfo<string> | undefined {
  try {
    return userInfo();
  } catch {
    return undefined;
  }
}

let nameOfUser: string | undefined;

export function userName(): string {
  return (nameOfUser ??= currentUser()?.username ?? `uid ${process.getuid?.()}`);
}

export function configFile(named?: string): string {
  return named ?? variable('PATHLOCK_CONFIG') ?? DEFAULT_CONFIG_FILE;
}

export function leaseMs(option?: number): number {
  return durationSetting('the lease', 'PATHLOCK_LEASE', option, { usual: 10_000, least: 500, max: 3_600_000 });
}

export function ioTimeoutMs(option?: number): number {
  const range = { usual: 60_000, least: 100, max: 86_400_000 };
  return durationSetting('the I/O timeout', 'PATHLOCK_IO_TIMEOUT', option, range);
}

function durationSetting(
  what: string,
  name: string,
  option: number | undefined,
  { usual, least, max }: { usual: number; least: number; max: number },
): number {
  const text = variable(name);
  const ms = option ?? (text === undefined ? usual : parseDuration(text));
  if (ms === undefined)
    throw new PathlockError('BAD_CONFIG', `${name}=${text} is not a duration`, { hint: DURATION_HINT });
  if (ms >= least && ms <= max) return ms;
  throw new PathlockError('BAD_CONFIG', `${what} cannot be ${formatDuration(ms)}`, {
    hint: `Choose from ${formatDuration(least)} to ${formatDuration(max)}.`,
  });
}

/** Our environment without the database's credentials or systemd's channel, for a rule's command. */
export function environmentWithoutSecrets(): NodeJS.ProcessEnv {
  const secret = /^(PG[A-Z]+|PATHLOCK_DATABASE_URL|CREDENTIALS_DIRECTORY|NOTIFY_SOCKET|WATCHDOG_(USEC|PID))$/;
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !secret.test(name)));
}

/** Someone is waiting for a diagnosis, so it gives up on a hung mount sooner than work does. */
export function inspectionTimeoutMs(option?: number): number {
  return option === undefined ? Math.min(ioTimeoutMs(), 10_000) : ioTimeoutMs(option);
}
