import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { Commit, Redo } from '../files/commit.js';
import type { Mount } from '../files/mount.js';
import { keyOf } from '../share/key.js';
import { childOf } from '../share/paths.js';
import { fail, type Finding, ok } from './finding.js';

/** Plays a displaced writer and its successor on a scratch file in the real folder. */
export async function checkFence(mount: Mount, folder: string): Promise<Finding> {
  const given = childOf(folder, `.doctor-${randomUUID()}.tmp`);
  const relative = await mount.disk.call('locate', given);
  const request = { given, relative, key: keyOf(mount.share.id, relative), makeFolder: false };
  const commits: Commit[] = [];
  await mount.editor.edit(given, { kind: 'replace', bytes: Buffer.from('first') });
  const hold = await mount.lock([given], {});
  try {
    while (commits.length < 2) commits.push((await Commit.stage(mount, hold, request)) as Commit);
    const [late, successor] = commits as [Commit, Commit];
    const refused = await late.publish(Buffer.from('late')).then(
      () => false,
      (error: unknown) => late.explain(error) instanceof Redo,
    );
    if (refused) await successor.publish(Buffer.from('successor'));
    return refused && (await mount.read(given))?.toString() === 'successor'
      ? ok('fence', 'a displaced writer was refused, and its successor published')
      : fail(
          'fence',
          'a displaced writer was not refused',
          'This filesystem cannot keep updates safe. Use NFS, SMB or GlusterFS.',
        );
  } finally {
    for (const commit of commits) await commit.abandon();
    await fs.promises.rm(given, { force: true });
    mount.sweeper.usedFor(childOf(mount.share.root, relative));
    await hold.release();
  }
}
