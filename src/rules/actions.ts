import fs from 'node:fs';
import path from 'node:path';
import type { Action } from '../config/config.js';
import type { Placeholders } from '../config/placeholders.js';
import type { CommitLog } from '../files/commit/commit.js';
import { Absent, type Change, type EditOptions, refuseEmptying, type RewriteContext } from '../files/edit.js';
import { isUnchanged } from '../share/file-stat.js';
import { toBytes } from '../support/bytes.js';
import type { RuleContext } from './context.js';
import type { HistoryEntry } from './history/entry.js';
import { Superseded } from './jobs.js';
import type { Invocation } from './program.js';
import { withScratchOutput } from './scratch.js';
import { Digest, type Version } from './version.js';

export interface Work {
  context: RuleContext;
  entry: HistoryEntry;
  version: Version;
  digest: string;
  values: Placeholders;
  invocation: Invocation;
  isRecorded?: true;
}

/**
 * A job waits for its target while it holds its source, whatever the order of their keys, because that lets many
 * merges share one commit. Backing off after this long rules out a deadlock with a caller that wants both.
 */
const TARGET_TIMEOUT_MS = 10_000;
const ALLOW_EMPTY = 'Set allowEmpty: true on the rule if that is intended.';

export interface ActionResult {
  /** The digest that the file has afterwards. */
  digest: string;
  /** Whether the history already says that the version has succeeded. */
  isRecorded: boolean;
}

/** Does what the rule says to one version. */
export async function act(work: Work): Promise<ActionResult> {
  const { action } = work.context.rule.config;
  let { digest } = work;
  if (action.kind === 'update') digest = await update(work);
  else if (action.kind === 'merge') await merge(work, action);
  else if (action.kind === 'run' && action.output !== undefined) await produce(work, action.output);
  else await work.invocation.perform();
  return { digest, isRecorded: work.isRecorded ?? false };
}

async function update(work: Work): Promise<string> {
  const { context, entry, version, digest } = work;
  let result = digest;
  const apply = async (rewrite: RewriteContext): Promise<boolean> => {
    if (!isUnchanged(version.content.stat, rewrite.base?.stat)) throw new Superseded();
    result = (await filter(work, rewrite, entry.path)) ?? digest;
    return result !== digest;
  };
  const log: CommitLog = {
    async recordIntent(intent) {
      await entry.save({ intent: { kind: 'commit', ...intent, digest: result } });
      await context.overlapping.announceRewrite(entry.path, digest, result);
    },
    recordLanded: () => recordSuccess(work, result),
  };
  await context.share.editor.edit(entry.path, { kind: 'rewrite', apply }, { fromRule: true, log });
  return result;
}

async function merge(work: Work, action: Action & { kind: 'merge' }): Promise<void> {
  const { context, version, invocation, values } = work;
  const { editor } = context.share;
  const target = context.rule.place(action.target, values);
  const { bytes } = version.content;
  let change: Change;
  if (invocation.argv)
    change = { kind: 'rewrite', apply: async (rewrite) => (await filter(work, rewrite, target)) !== undefined };
  else if (action.program) change = { kind: 'transform', apply: (content) => callFilter(work, content!, target) };
  else if (bytes) change = { kind: 'append', bytes };
  else change = { kind: 'rewrite', apply: (rewrite) => appendLarge(version, rewrite) };

  for (;;) {
    try {
      return await editor.edit(target, change, { ...committing(work, change.kind !== 'append'), mustExist: true });
    } catch (error) {
      if (!(error instanceof Absent)) throw error;
    }
    // The target is created by a commit of its own, since only a rename's outcome can be found out after a crash.
    const create: Change = { kind: 'transform', apply: (content) => (content ? undefined : toBytes(action.initial)) };
    await editor.edit(target, create, { fromRule: true, makeFolder: true, timeout: TARGET_TIMEOUT_MS });
  }
}

async function appendLarge({ content }: Version, { copyBase, write }: RewriteContext): Promise<boolean> {
  await copyBase();
  for await (const chunk of content.chunks()) await write(chunk);
  return true;
}

/** The command writes a scratch file on this host, which is then committed behind the fence like any other content. */
async function produce(work: Work, template: string): Promise<void> {
  const { context, entry, version, values } = work;
  const target = context.rule.place(template, values);
  if (target === entry.path)
    throw new Error('its output would replace it: use update for that, or give the output another name');
  await withScratchOutput(work.invocation, path.basename(target), async (scratch, size) => {
    if (!context.rule.config.allowEmpty) refuseEmptying(target, version.content.stat.size, size, ALLOW_EMPTY);

    const apply = async ({ write }: RewriteContext): Promise<boolean> => {
      const digest = new Digest();
      for await (const chunk of fs.createReadStream(scratch, { highWaterMark: 1 << 19 }) as AsyncIterable<Buffer>) {
        digest.add(chunk);
        await write(chunk);
      }
      if (context.rule.selects(target)) await context.overlapping.announceOwnOutput(target, digest.value);
      return true;
    };
    // It waits longer than a merge, since backing off means doing the whole job again.
    await context.share.editor.edit(
      target,
      { kind: 'rewrite', apply },
      { ...committing(work, true), timeout: 6 * TARGET_TIMEOUT_MS },
    );
  });
}

/** Writes the filtered content, and resolves to its digest. A module may choose to leave the file. */
async function filter(work: Work, { base, write, signal }: RewriteContext, name: string): Promise<string | undefined> {
  const digest = new Digest();
  const keep = (chunk: Uint8Array): Promise<void> => (digest.add(chunk), write(chunk));
  if (work.invocation.argv) {
    await work.invocation.filter(base?.chunks() ?? [], keep, signal);
    if (!work.context.rule.config.allowEmpty) refuseEmptying(name, base?.stat.size ?? 0, digest.bytes, ALLOW_EMPTY);
  } else {
    const bytes = await callFilter(work, await base!.whole(), name);
    if (!bytes) return undefined;
    await keep(bytes);
  }
  return digest.value;
}

async function callFilter(
  { context, invocation }: Work,
  content: Buffer,
  name: string,
): Promise<Uint8Array | undefined> {
  const returned = await invocation.call({ content: Buffer.from(content) });
  if (returned === undefined) return undefined;
  const bytes = toBytes(returned as string | Uint8Array);
  if (!context.rule.config.allowEmpty) refuseEmptying(name, content.length, bytes.length, ALLOW_EMPTY);
  return bytes;
}

/** `rereadSource`: the source was read again after its digest was taken, so it must still be the same. */
function committing(work: Work, rereadSource: boolean): EditOptions {
  return {
    timeout: TARGET_TIMEOUT_MS,
    makeFolder: true,
    fromRule: true,
    log: {
      async recordIntent(intent) {
        if (rereadSource) await work.version.assertCurrent();
        await work.entry.save({ intent: { kind: 'commit', ...intent, digest: work.digest } });
      },
      recordLanded: () => recordSuccess(work, work.digest),
    },
  };
}

async function recordSuccess(work: Work, digest: string): Promise<void> {
  await work.entry.finish(digest, 'succeeded');
  work.isRecorded = true;
}
