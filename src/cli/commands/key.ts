import { ioTimeoutMs } from '../../config/environment.js';
import { LimitedFs } from '../../files/fs/limits.js';
import { ShareTree } from '../../files/fs/tree.js';
import { keyNumber, keyOf } from '../../share/key.js';
import { absoluteFrom } from '../../share/paths.js';
import { say } from '../output.js';

export async function key(path: string): Promise<void> {
  const given = absoluteFrom(process.cwd(), path);
  const tree = await ShareTree.find(new LimitedFs(given, ioTimeoutMs(undefined)));
  await say(String(keyNumber(keyOf(tree.info.id, await tree.locate(given)))));
}
