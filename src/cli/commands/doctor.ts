import { inspectionTimeoutMs } from '../../config/environment.js';
import { examine } from '../../inspect/doctor.js';
import type { Finding } from '../../inspect/finding.js';
import { absoluteFrom } from '../../share/paths.js';
import { ignore } from '../../support/async.js';
import type { DatabaseFlags } from '../options.js';
import { indent, say, sayJson } from '../output.js';

const LABELS = { ok: 'ok  ', warn: 'warn', fail: 'FAIL' };

export async function doctor(
  dir: string | undefined,
  flags: DatabaseFlags & { timeout?: number; json?: boolean },
): Promise<number> {
  const folder = dir === undefined ? process.cwd() : absoluteFrom(process.cwd(), dir);
  const options = { ...flags, ioTimeout: inspectionTimeoutMs(flags.timeout), mayBeOutside: dir === undefined };
  const findings: Finding[] = [];
  const exitCode = await examine(folder, options, (finding) => {
    const { level, check, text, cure } = finding;
    findings.push(finding);
    if (!flags.json)
      say(`${LABELS[level]}  ${check.padEnd(13)}  ${text}`, ...indent(21, cure ? [cure] : [])).catch(ignore);
  });
  if (flags.json) await sayJson({ ok: exitCode === 0, findings });
  else if (!findings.some(({ check }) => check === 'marker'))
    await say('No share was checked. For that, run: pathlock doctor DIR');
  return exitCode;
}
