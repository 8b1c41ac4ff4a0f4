import { examine } from '../../inspect/doctor.js';
import { sharesAround } from '../../share/find.js';
import { absoluteFrom } from '../../share/paths.js';
import { ignore } from '../../support/async.js';
import type { DatabaseFlags } from '../options.js';
import { say } from '../output.js';

const LABELS = { ok: 'ok  ', warn: 'warn', fail: 'FAIL' };

export async function doctor(dir: string | undefined, flags: DatabaseFlags): Promise<number> {
  const here = process.cwd();
  const folder = dir === undefined ? (sharesAround(here).length > 0 ? here : undefined) : absoluteFrom(here, dir);
  const exitCode = await examine(folder, flags, ({ level, check, text, cure }) => {
    say(`${LABELS[level]}  ${check.padEnd(13)}  ${text}`, ...(cure ? [`${' '.repeat(21)}${cure}`] : [])).catch(ignore);
  });
  if (folder === undefined) await say('No share was checked. For that, run: pathlock doctor DIR');
  return exitCode;
}
