import type { CommitLog } from '../../files/protocol/types.js';
import { CannotRetire } from '../../files/protocol/errors.js';
import { hiddenPlace } from '../../files/protocol/retire.js';
import { refuseEmptying, type RewriteContext } from '../../files/edit.js';
import { Postpone } from '../../queue/job.js';
import { isUnchanged } from '../../share/file-stat.js';
import { Superseded, WAITING } from '../jobs.js';
import { ALLOW_EMPTY, filter, recordSuccess, type Work } from './work.js';

/** Rewrites the file, and resolves to the digest that it has afterwards. */
export async function update(work: Work): Promise<string> {
  const { context, entry, version, digest } = work;
  const { allowEmpty } = context.rule.config;
  const lateWritesMs = version.isProvedComplete ? 0 : context.rule.config.lateWritesMs;
  const { stat } = version.content;
  let result = { digest, bytes: stat.size };
  let forMs = 0;

  const apply = async (rewrite: RewriteContext): Promise<boolean> => {
    if (!isUnchanged(stat, rewrite.base?.stat)) throw new Superseded();
    forMs = rewrite.retireBase(lateWritesMs);
    const output = await filter(work, rewrite.base!, rewrite);
    if (output && !allowEmpty) refuseEmptying(entry.path, stat.size, output.bytes, ALLOW_EMPTY);
    result = { digest: output?.value ?? digest, bytes: output?.bytes ?? stat.size };
    return result.digest !== digest;
  };
  const log: CommitLog = {
    async recordIntent(intent) {
      const { id, folderIno = '' } = intent;
      const place = hiddenPlace(entry.path, id);
      const file = {
        folderIno,
        place,
        stat,
        digest,
        outline: version.outline,
        wasLinked: stat.nlink > 1,
        windowMs: lateWritesMs,
      };
      if (forMs > 0)
        await context.retirements.add({ id, path: entry.path, file, forMs, rewrite: [digest, result.digest] });
      await entry.save({ intent: { kind: 'commit', ...intent, digest: result.digest } });
      await context.overlapping.announceRewrite(entry.path, digest, result);
    },
    recordLanded: () => recordSuccess(work, result.digest),
  };

  try {
    await context.share.editor.edit(entry.path, { kind: 'rewrite', apply }, { fromRule: true, log });
  } catch (error) {
    if (!(error instanceof CannotRetire)) throw error;
    throw new Postpone(`${WAITING} its writer must have finished, since it cannot be given a second name`, forMs);
  }
  return result.digest;
}
