import { explainPath } from '../../inspect/why.js';
import { Runtime } from '../../runtime/runtime.js';
import { statIfThere } from '../../share/locate.js';
import { absoluteFrom } from '../../share/paths.js';
import { dirname } from 'node:path';
import type { DatabaseFlags } from '../options.js';
import { say } from '../output.js';

export async function why(path: string, flags: DatabaseFlags): Promise<void> {
  const given = absoluteFrom(process.cwd(), path);
  // The question is about a symlink itself, wherever it leads.
  const { runtime, share } = await Runtime.forPath(
    statIfThere(given)?.isSymbolicLink() ? dirname(given) : given,
    flags,
  );
  const { notes, rules } = await explainPath(share, runtime.database, given).finally(() => runtime.close());
  const verdicts = rules.flatMap(({ name, verdict, detail }) => [
    `  rule ${name}: ${verdict}`,
    ...(detail?.split('\n').map((line) => `    ${line}`) ?? []),
  ]);
  await say(given, ...notes.map((note) => `  ${note}`), ...verdicts);
}
