import { basename } from 'node:path';
import { statAtPath } from '../../files/lookups.js';
import { absent, moveFile, removeFile } from '../../files/move-remove.js';
import { isFolder } from '../../share/file-stat.js';
import { absoluteFrom } from '../../share/paths.js';
import { type WaitFlags, withShare } from '../with-share.js';

export function move(from: string, to: string, flags: WaitFlags): Promise<void> {
  return withShare(from, flags, async (share, file, options) => {
    const place = absoluteFrom(process.cwd(), to);
    const relative = await share.tree.locate(place);
    const found = relative === '' ? undefined : await statAtPath(share.tree, relative);
    const isInto = relative === '' || to.endsWith('/') || (found && isFolder(found));
    await moveFile(share, file, isInto ? `${place}/${basename(file)}` : place, options);
  });
}

export function remove(path: string, flags: WaitFlags & { force?: boolean }): Promise<void> {
  return withShare(path, flags, async (share, file, options) => {
    if (!(await removeFile(share, file, options)) && !flags.force) throw absent(share, file);
  });
}
