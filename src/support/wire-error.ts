import { type ErrorCode, messageOf, PathlockError } from './errors.js';

/** An error on its way between threads, where cloning would drop its class and fields. */
export interface WireError {
  message: string;
  known?: { code: ErrorCode; hint: string; path: string | undefined };
  system?: { errno: unknown; code: unknown };
  cause?: WireError;
}

export function toWire(error: unknown): WireError {
  const wire: WireError = { message: messageOf(error) };
  if (error instanceof PathlockError) {
    wire.known = { code: error.code, hint: error.hint, path: error.path };
    if (error.cause) wire.cause = toWire(error.cause);
  } else if (error instanceof Error && 'errno' in error && 'code' in error) {
    wire.system = { errno: error.errno, code: error.code };
  }
  return wire;
}

export function fromWire({ message, known, system, cause }: WireError): Error {
  if (!known) return Object.assign(new Error(message), system);
  return new PathlockError(known.code, message, { ...known, cause: cause && fromWire(cause) });
}
