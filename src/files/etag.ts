import { createHash } from 'node:crypto';
import { PathlockError } from '../support/errors.js';
import type { Content } from './content.js';
import type { EditOptions } from './edit.js';
import type { OpenShare } from './open-share.js';
import type { Spool } from './spool.js';

// An ETag is the SHA-256 of a file's content, in quotes. Inode numbers and times differ between clients, and can repeat.

/** The values of HTTP's headers of these names: `*`, or ETags with commas between them. */
export interface Conditions {
  ifMatch?: string | undefined;
  ifNoneMatch?: string | undefined;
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

/** Copies the latest version of a file, so that a slow reader keeps nothing open on the share. Resolves to its ETag, unless it is absent. */
export function readInto(share: OpenShare, path: string, spool: Spool): Promise<string | undefined> {
  return share.readWith(path, async (content, length) => {
    await spool.clear();
    return etagOf(content.chunks(0, length), (chunk) => spool.write(chunk));
  });
}

/** A shell strips the quotes of an ETag that is pasted, so it counts without them too. */
export function listsEtag(list: string, etag: string): boolean {
  return list
    .split(',')
    .some((listed) => ['*', etag.slice(1, -1)].includes(listed.trim().replaceAll('"', '').toLowerCase()));
}

export function preconditionFor(path: string, { ifMatch, ifNoneMatch }: Conditions): EditOptions['precondition'] {
  if (ifMatch === undefined && ifNoneMatch === undefined) return undefined;
  const refuse = (why: string): never => {
    const hint = 'Nothing was written. Read it again, and make the change to what it holds now.';
    throw new PreconditionFailed('CONFLICT', `${path} ${why}`, { hint, path });
  };
  const matches = async (list: string, base: Content | undefined): Promise<boolean> =>
    base !== undefined && (list.trim() === '*' || listsEtag(list, await etagOf(base.chunks())));
  return async (base) => {
    if (ifMatch !== undefined && !(await matches(ifMatch, base)))
      refuse(base ? 'has changed since it was read' : 'does not exist');
    if (ifNoneMatch !== undefined && (await matches(ifNoneMatch, base))) refuse('exists already');
  };
}
