import { hash, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';

/** Any port will do, since an SSH tunnel may have another at its near end. */
const LOOPBACK_HOST = /^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$/i;

/**
 * Why a request is refused, if it is. The token is never put in a cookie, because a browser would send that to every
 * other port of this host, and with requests that other sites make.
 */
export function whyRefused(
  { headers }: IncomingMessage,
  url: URL,
  token: string,
): { status: number; text: string } | undefined {
  const { host = '', origin, authorization } = headers;
  // A site can point its own name at 127.0.0.1, and would then count as this page's origin.
  if (!LOOPBACK_HOST.test(host)) return { status: 403, text: 'This page answers only as 127.0.0.1 or localhost.' };
  if (origin !== undefined && origin !== `http://${host}`)
    return { status: 403, text: 'This page does not answer other sites.' };
  const given = url.pathname === '/' ? url.searchParams.get('token') : authorization?.replace(/^Bearer /, '');
  const digestOf = (text: string): Buffer => hash('sha256', text, 'buffer');
  if (timingSafeEqual(digestOf(given ?? ''), digestOf(token))) return undefined;
  return {
    status: 401,
    text: 'Open the address that pathlock ui has printed, with its token. Each start has a new one.',
  };
}
