import { createHash } from 'node:crypto';
import { PathlockError } from '../support/errors.js';
import type { EditOptions } from './edit.js';
import type { OpenShare } from './open-share.js';
import type { Spool } from './spool.js';

// An ETag is the SHA-256 of a file's content, in quotes. Inode numbers and times differ between clients, and can repeat.

/** HTTP's headers of these names. */
export interface Conditions {
  /** `*`, or ETags with commas between them. */
  ifMatch?: string | undefined;
  ifNoneMatch?: string | undefined;
  /** In milliseconds. */
  ifUnmodifiedSince?: number | undefined;
}

export interface Version {
  etag: string;
  mtimeMs: number;
}

export class PreconditionFailed extends PathlockError {}

export async function etagOf(
  chunks: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
  onChunk?: (chunk: Uint8Array) => Promise<void>,
): Promise<string> {
  const digest = createHash('sha256');
  for await (const chunk of chunks) {
    digest.update(chunk);
    await onChunk?.(chunk);
  }
  return `"${digest.digest('hex')}"`;
}

/** Copies the latest version of a file, if there is one, so that a slow reader keeps nothing open on the share. */
export function readInto(share: OpenShare, path: string, spool: Spool): Promise<Version | undefined> {
  return share.readWith(path, async (content, length) => {
    await spool.clear();
    const etag = await etagOf(content.chunks(0, length), (chunk) => spool.write(chunk));
    return { etag, mtimeMs: content.stat.mtimeMs };
  });
}

/** The first condition that a version fails, in the order of RFC 9110. An absent file has no version. */
export function failedCondition(
  { ifMatch, ifNoneMatch, ifUnmodifiedSince }: Conditions,
  version: Version | undefined,
): keyof Conditions | undefined {
  if (ifMatch !== undefined && !(version && lists(ifMatch, version.etag))) return 'ifMatch';
  if (!version) return undefined;
  // An HTTP date has whole seconds.
  if (ifMatch === undefined && version.mtimeMs >= (ifUnmodifiedSince ?? Infinity) + 1000) return 'ifUnmodifiedSince';
  // Only this condition takes a weak ETag for the strong one.
  return ifNoneMatch !== undefined && lists(ifNoneMatch.replaceAll('W/', ''), version.etag) ? 'ifNoneMatch' : undefined;
}

/** A shell strips the quotes of an ETag that is pasted, so it counts without them too, and in any letter case. */
function lists(list: string, etag: string): boolean {
  const isIt = (listed: string): boolean => listed === '*' || listed === etag || `"${listed.toLowerCase()}"` === etag;
  return list.match(/(W\/)?"[^"]*"|[^\s,]+/g)?.some(isIt) ?? false;
}

export function conditionError(path: string, failed: keyof Conditions, exists: boolean): PreconditionFailed {
  const why = failed === 'ifNoneMatch' ? 'exists already' : exists ? 'has changed since it was read' : 'does not exist';
  const hint = 'Nothing was written. Read it again, and make the change to what it holds now.';
  return new PreconditionFailed('CONFLICT', `${path} ${why}`, { hint, path });
}

export function preconditionFor(path: string, conditions: Conditions): EditOptions['precondition'] {
  if (Object.values(conditions).every((condition) => condition === undefined)) return undefined;
  const namesEtags = [conditions.ifMatch, conditions.ifNoneMatch].some((list = '*') => list.trim() !== '*');
  return async (base) => {
    const version = base && { etag: namesEtags ? await etagOf(base.chunks()) : '', mtimeMs: base.stat.mtimeMs };
    const failed = failedCondition(conditions, version);
    if (failed) throw conditionError(path, failed, base !== undefined);
  };
}
