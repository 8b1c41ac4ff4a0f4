import { randomUUID } from 'node:crypto';
import { Commit } from '../files/protocol/commit.js';
import { RetryCommit } from '../files/protocol/errors.js';
import { removeFile } from '../files/move-remove.js';
import type { OpenShare } from '../files/open-share.js';
import { keyOf } from '../share/key.js';
import { childOf } from '../share/paths.js';
import { fail, type Finding, ok } from './finding.js';

/** Plays a displaced writer and its successor on a scratch file in the real folder. */
export async function checkFence(share: OpenShare, folder: string): Promise<Finding> {
  const given = childOf(folder, `.doctor-${randomUUID()}.tmp`);
  const relative = await share.tree.locate(given);
  const request = { given, relative, key: keyOf(share.info.id, relative) };
  const commits: Commit[] = [];
  await share.editor.edit(given, { kind: 'replace', bytes: Buffer.from('first') });
  const held = await share.lock([given], {});
  try {
    while (commits.length < 2) commits.push((await Commit.stage(share, held, request)) as Commit);
    const [late, successor] = commits as [Commit, Commit];
    const refused = await late.publish(Buffer.from('late')).then(
      () => false,
      (error: unknown) => late.explain(error) instanceof RetryCommit,
    );
    if (refused) await successor.publish(Buffer.from('successor'));
    return refused && (await share.read(given))?.toString() === 'successor'
      ? ok('fence', 'a displaced writer was refused, and its successor published')
      : fail(
          'fence',
          'a displaced writer was not refused',
          'This filesystem cannot keep updates safe. Use NFS, SMB or GlusterFS.',
        );
  } finally {
    for (const commit of commits) await commit.close();
    await held.release();
    await removeFile(share, given, {});
  }
}
