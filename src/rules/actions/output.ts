import fs from 'node:fs';
import path from 'node:path';
import type { IfExists, OutputAction } from '../../config/actions/output.js';
import type { Content } from '../../files/content.js';
import { refuseEmptying, type RewriteContext } from '../../files/edit.js';
import { isAbsent } from '../../files/lookups.js';
import { freePath } from '../../files/protocol/move.js';
import { childOf } from '../../share/paths.js';
import { PathlockError } from '../../support/errors.js';
import { findArchived } from '../history/queries.js';
import { findOtherPlace, type Origin, readClaims, recordOutput } from '../outputs.js';
import { withScratchOutput } from '../scratch.js';
import { digestOf } from '../version.js';
import { ALLOW_EMPTY, committing, TARGET_TIMEOUT_MS, type Work } from './work.js';

/** The path has a file that must stay. */
class Occupied extends Error {}

/**
 * The command writes a scratch file on this host, which is then committed behind the fence like any other content.
 * Resolves to the output's share-relative path.
 */
export async function produce(work: Work, { place, ifExists }: OutputAction): Promise<string> {
  const { context, entry, version, values } = work;
  const { database, rule, share } = context;
  const wanted = rule.place(place, values);
  if (wanted === entry.path)
    throw new Error('its output would replace it: use update for that, or give the output another name');
  const origin: Origin = { shareId: share.info.id, source: entry.path, wanted };

  return withScratchOutput(work.invocation, path.basename(wanted), async (scratch, size) => {
    if (!rule.config.allowEmpty) refuseEmptying(wanted, version.content.stat.size, size, ALLOW_EMPTY);
    const publishAt = (target: string): Promise<boolean> => publish(work, { origin, ifExists, scratch, target });
    if (await publishAt(wanted)) return wanted;
    if (ifExists === 'fail') {
      const hint = 'Move that file away, or change ifExists on the rule.';
      throw new PathlockError('WRITE_FAILED', `${childOf(share.info.root, wanted)} exists already`, { hint });
    }
    // An earlier version of this source may have had to take a numbered name too.
    let target = await findOtherPlace(database, origin);
    while (target === undefined || !(await publishAt(target))) target = await freePath(share.tree, wanted);
    if (target !== wanted) {
      const [file, to] = [entry.path, target].map((each) => childOf(share.info.root, each));
      context.report({ kind: 'kept both', path: file!, to: to! });
    }
    return target;
  });
}

interface Publication {
  origin: Origin;
  ifExists: IfExists | undefined;
  scratch: string;
  target: string;
}

/** Resolves to false if the target has a file that must stay. That is decided under the target's lock. */
async function publish(work: Work, publication: Publication): Promise<boolean> {
  const { context, entry, version } = work;
  const { origin, scratch, target } = publication;
  let digest = '';
  const apply = async ({ base, write }: RewriteContext): Promise<boolean> => {
    if (base && !(await mayReplace(work, publication, base))) throw new Occupied();
    digest = await digestOf(readScratch(scratch), write);
    if (context.rule.selects(target)) await context.overlapping.announceOwnOutput(target, digest);
    return true;
  };
  const claim = async (): Promise<void> => {
    await version.assertCurrent();
    const made = { lineage: entry.lineage, sourceDigest: work.digest, sourceFate: context.rule.config.onSuccess.kind };
    await recordOutput(context.database, origin, target, made, digest);
  };
  try {
    // It waits longer than a merge, since backing off means doing the whole job again.
    const options = { ...committing(work, claim), timeout: 6 * TARGET_TIMEOUT_MS };
    await context.share.editor.edit(target, { kind: 'rewrite', apply }, options);
    return true;
  } catch (error) {
    if (error instanceof Occupied) return false;
    throw error;
  }
}

/** By default, only an output that was made from this source, and whose source has not been deleted since. */
async function mayReplace(
  work: Work,
  { origin, ifExists, scratch, target }: Publication,
  existing: Content,
): Promise<boolean> {
  if (ifExists === 'replace') return true;
  const { entry, digest, context } = work;
  const { own, hasOthers } = await readClaims(context.database, origin, target);
  const isArchivedSince = async (time: Date | undefined): Promise<boolean> => {
    const archived = await findArchived(context.database, origin, time);
    return archived !== undefined && !(await isAbsent(context.share.tree, archived));
  };

  if (!own) {
    if (hasOthers || ifExists) return false;
    // No source is on record, as for the outputs of an earlier release.
    if (entry.handled || (await isArchivedSince(undefined))) return true;
    return (await digestOf(existing.chunks())) === (await digestOf(readScratch(scratch)));
  }

  const isSameFile = own.lineage === entry.lineage;
  const isSameContent = own.sourceDigest === digest;
  // A file that has been handled before, and is not the one on record, is older than that one: it has been put back.
  const isSourceSafe = async (): Promise<boolean> =>
    !entry.handled && ((isSameContent && own.sourceFate !== 'delete') || (await isArchivedSince(own.at)));
  if (!(ifExists ? isSameFile && isSameContent : isSameFile || (await isSourceSafe()))) return false;
  if (!hasOthers) return true;
  // Other sources have had this path too, so only the content tells whose the file is.
  const content = await digestOf(existing.chunks());
  return own.digests.includes(content) && !(await readClaims(context.database, origin, target, content)).hasOthers;
}

function readScratch(scratch: string): AsyncIterable<Buffer> {
  return fs.createReadStream(scratch, { highWaterMark: 1 << 19 });
}
