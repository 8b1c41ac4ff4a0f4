import type { EditOptions } from '../files/edit.js';
import type { OpenShare } from '../files/open-share.js';
import { timeLeft } from '../locks/wait-deadline.js';
import { Runtime } from '../runtime/runtime.js';
import { absoluteFrom } from '../share/paths.js';
import { now } from '../support/time.js';
import { joinLockedSections } from './lock/section.js';
import type { DatabaseFlags } from './options.js';
import { trapSignals } from './signals.js';
import { waitNotice } from './waiting.js';

export interface WaitFlags extends DatabaseFlags {
  timeout?: number;
}

/** Opens the share of a path for a command that changes it. `work` gets the absolute path. */
export async function withShare(
  path: string,
  flags: WaitFlags,
  work: (share: OpenShare, file: string, options: EditOptions) => Promise<void>,
): Promise<void> {
  const file = absoluteFrom(process.cwd(), path);
  const started = now();
  const signal = trapSignals().stop;
  await joinLockedSections();
  const { runtime, share } = await Runtime.forPath(file, flags, { timeout: flags.timeout, signal });
  const notice = waitNotice(runtime.locks, path, async () => [await share.keyOf(file)]);
  try {
    await work(share, file, { timeout: timeLeft(flags.timeout, started), signal, onWait: notice.onWait });
  } finally {
    notice.cancel();
    await runtime.close();
  }
}
