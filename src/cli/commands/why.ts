import { basename } from 'node:path';
import { inspectionTimeoutMs } from '../../config/environment.js';
import { type Explanation, explainPath } from '../../inspect/why.js';
import { absoluteFrom } from '../../share/paths.js';
import type { DatabaseFlags } from '../options.js';
import { indent, say, sayJson } from '../output.js';

export async function why(path: string, flags: DatabaseFlags & { timeout?: number; json?: boolean }): Promise<void> {
  const given = absoluteFrom(process.cwd(), path);
  const explanation = await explainPath(given, { ...flags, ioTimeout: inspectionTimeoutMs(flags.timeout) });
  await (flags.json ? sayJson(explanation) : say(given, ...describe(explanation)));
}

function describe({ notes, rules, files = [] }: Explanation): string[] {
  return indent(2, [
    ...notes,
    ...rules.flatMap(({ name, verdict, detail }) => [
      `rule ${name}: ${verdict}`,
      ...indent(2, detail?.split('\n') ?? []),
    ]),
    ...files.flatMap((file) => [basename(file.path), ...describe(file)]),
  ]);
}
