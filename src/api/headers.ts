import type { IncomingHttpHeaders } from 'node:http';
import type { Conditions } from '../files/etag.js';
import { invalidArgument } from '../support/errors.js';
import { Problem } from './problems.js';
import type { Route } from './route.js';

// A header that changes what a request means is honoured or refused. If it were passed over, a part of a file, or a
// compressed or wrapped one, would be stored as the whole, or a change would be made whose condition has failed.

/** The ways in which clients mark a body as a part of a file: RFC 9110, resumable uploads, and WebDAV. */
const PART_HEADERS = ['content-range', 'range', 'upload-offset', 'upload-complete', 'x-update-range'];
const METHOD_HEADERS = ['x-http-method-override', 'x-http-method', 'x-method-override'];
const CONDITION_HEADERS = ['if-match', 'if-none-match', 'if-unmodified-since'];

export function refuseUnheededHeaders(headers: IncomingHttpHeaders, { method, isConditional }: Route): void {
  if (method === 'GET' || method === 'HEAD') return;
  const refuseAny = (names: string[], hint: string): void => {
    const name = names.find((each) => headers[each] !== undefined);
    if (name) throw invalidArgument(`this request cannot honour the header ${name}`, `Nothing was changed. ${hint}`);
  };
  refuseAny(PART_HEADERS, 'Send the whole content in one request, and do not resume an upload.');
  refuseAny(METHOD_HEADERS, 'Send the request with the method that you mean.');
  if (!isConditional) refuseAny(CONDITION_HEADERS, 'Only the requests under /v1/files take conditions.');

  const { 'transfer-encoding': transfer, 'content-type': type = '' } = headers;
  const hint = 'Send the body as it is to be stored.';
  const coding = headers['content-encoding'] ?? headers['content-transfer-encoding']?.toString();
  if (coding && !/^(identity|binary|[78]bit)$/i.test(coding)) {
    const accepted = { 'accept-encoding': 'identity' };
    throw new Problem(415, 'INVALID_ARGUMENT', `the body cannot have the coding ${coding}`, hint, accepted);
  }
  if (transfer && transfer.toLowerCase() !== 'chunked')
    throw new Problem(501, 'INVALID_ARGUMENT', `the body cannot have the transfer coding ${transfer}`, hint);
  if (/^multipart\//i.test(type))
    throw new Problem(
      415,
      'INVALID_ARGUMENT',
      'the body is wrapped in a form',
      `${hint} With curl, use -T and not -F.`,
    );
}

/** A file's bytes are stored as they come, but JSON has to be read. */
export function refuseOtherCharset({ 'content-type': type = '' }: IncomingHttpHeaders): void {
  const charset = /;\s*charset\s*=\s*"?([^\s";]+)/i.exec(type)?.[1];
  if (charset !== undefined && !/^(utf-?8|us-ascii)$/i.test(charset))
    throw new Problem(415, 'INVALID_ARGUMENT', `JSON cannot be sent in ${charset}`, 'Send it in UTF-8.');
}

/**
 * What is not a date is passed over, as RFC 9110 requires. A near miss, such as `date -R` prints, is honoured. A date with
 * no zone is in GMT.
 */
export function conditionsIn(headers: IncomingHttpHeaders): Conditions {
  const date = headers['if-unmodified-since'] ?? '';
  const hasZone = /(GMT|UTC|Z|[+-]\d\d:?\d\d)$/.test(date);
  const since = /\d:\d\d:\d\d/.test(date) ? Date.parse(hasZone ? date : `${date.replace(/(?<=\d)T/, ' ')} GMT`) : NaN;
  return {
    ifMatch: headers['if-match'],
    ifNoneMatch: headers['if-none-match'],
    ifUnmodifiedSince: Number.isNaN(since) ? undefined : since,
  };
}
