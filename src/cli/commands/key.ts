import { findShare } from '../../share/find.js';
import { keyNumber, keyOf } from '../../share/key.js';
import { Locator } from '../../share/locate.js';
import { absoluteFrom } from '../../share/paths.js';
import { say } from '../output.js';

export async function key(path: string): Promise<void> {
  const given = absoluteFrom(process.cwd(), path);
  const share = findShare(given);
  await say(String(keyNumber(keyOf(share.id, new Locator(share).locate(given)))));
}
