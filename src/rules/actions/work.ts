import type { Placeholders } from '../../config/placeholders.js';
import type { EditOptions, RewriteContext } from '../../files/edit.js';
import { toBytes } from '../../support/bytes.js';
import type { RuleContext } from '../context.js';
import type { HistoryEntry } from '../history/entry.js';
import type { Merged } from '../history/row.js';
import type { Invocation } from '../program.js';
import { Digest, type Version } from '../version.js';

/** One attempt at one version. */
export interface Work {
  context: RuleContext;
  entry: HistoryEntry;
  version: Version;
  digest: string;
  values: Placeholders;
  invocation: Invocation;
  /** Set by a merge, for the history. */
  merged?: Merged;
  /** The target in which a merge has had to leave a fragment. */
  fragmentStaysIn?: string | undefined;
  isRecorded?: true;
}

/**
 * A job waits for its target while it holds its source, whatever the order of their keys, because that lets many
 * merges share one commit. Backing off after this long rules out a deadlock with a caller that wants both.
 */
export const TARGET_TIMEOUT_MS = 10_000;
export const ALLOW_EMPTY = 'Set allowEmpty: true on the rule if that is intended.';

/** Passes content through the rule's command or module. A module may choose to leave the file, which gives nothing. */
export async function filter(
  { invocation }: Work,
  input: Pick<NonNullable<RewriteContext['base']>, 'chunks' | 'whole'> | Buffer,
  { write, signal }: Pick<RewriteContext, 'write' | 'signal'>,
): Promise<Digest | undefined> {
  const digest = new Digest();
  const keep = (chunk: Uint8Array): Promise<void> => (digest.add(chunk), write(chunk));
  const isBytes = Buffer.isBuffer(input);
  if (invocation.argv) return (await invocation.filter(isBytes ? [input] : input.chunks(), keep, signal), digest);
  const bytes = await callFilter(invocation, isBytes ? input : await input.whole());
  if (bytes) await keep(bytes);
  return bytes && digest;
}

export async function callFilter(invocation: Invocation, content: Buffer): Promise<Uint8Array | undefined> {
  const returned = await invocation.call({ content: Buffer.from(content) });
  return returned === undefined ? undefined : toBytes(returned as string | Uint8Array);
}

/** For a commit to another file than the source. `beforeIntent` may throw to drop it. */
export function committing(work: Work, beforeIntent?: () => Promise<unknown>): EditOptions {
  const { entry, digest } = work;
  return {
    timeout: TARGET_TIMEOUT_MS,
    makeFolder: true,
    fromRule: true,
    log: {
      async recordIntent(intent) {
        await beforeIntent?.();
        const { bytes, ending } = work.merged ?? {};
        if (ending) ending.inode = intent.inode;
        await entry.save({ intent: { kind: 'commit', ...intent, digest, bytes, ending } });
      },
      recordLanded: () => recordSuccess(work, digest),
    },
  };
}

export async function recordSuccess(work: Work, digest: string): Promise<void> {
  await work.entry.succeed(digest, work.merged);
  work.isRecorded = true;
}
