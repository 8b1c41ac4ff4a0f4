import { OutcomeUnknown } from '../../files/protocol/errors.js';
import type { OpenShare } from '../../files/open-share.js';
import type { WaitOptions } from '../../locks/wait-deadline.js';
import { Runtime } from '../../runtime/runtime.js';
import { unlessAborted } from '../../support/async.js';
import { fileError } from '../../support/errno.js';
import type { DatabaseFlags } from '../options.js';
import { waitNotice } from '../waiting.js';

/** An append that has failed in such a way that it may still land, as when the disk filled up during it. */
interface Doubt {
  error: OutcomeUnknown;
  bytes: Buffer;
}

/** The file that `append --lines` writes. Each call may be repeated after any error. */
export class LogFile {
  readonly #path: string;
  readonly #flags: DatabaseFlags;
  #opened: { runtime: Runtime; share: OpenShare } | undefined;
  #doubtful: Doubt | undefined;

  /** `path` is absolute. */
  constructor(path: string, flags: DatabaseFlags) {
    this.#path = path;
    this.#flags = flags;
  }

  get doubt(): Doubt | undefined {
    return this.#doubtful;
  }

  async open(wait: WaitOptions): Promise<OpenShare> {
    return (this.#opened ??= await Runtime.forPath(this.#path, this.#flags, wait)).share;
  }

  /**
   * Resolves to how many of `bytes` are now in the file. While an earlier append of the first of them is in doubt, this
   * only finds out what has become of that one.
   */
  async append(bytes: Buffer, wait: WaitOptions): Promise<number> {
    const share = await this.open(wait);
    if (this.#doubtful) {
      const { error, bytes: earlier } = this.#doubtful;
      const landed = await unlessAborted(this.#hasLanded(share, error, earlier), wait.signal).catch((cause: unknown) =>
        Promise.reject(fileError('WRITE_FAILED', 'write', this.#path, cause)),
      );
      this.#doubtful = undefined;
      return landed ? earlier.length : 0;
    }
    const notice = waitNotice(share.locks, this.#path, async () => [await share.keyOf(this.#path)]);
    try {
      await share.editor.edit(this.#path, { kind: 'append', bytes }, { ...wait, onWait: notice.onWait });
      return bytes.length;
    } catch (error) {
      if (error instanceof OutcomeUnknown) this.#doubtful = { error, bytes };
      throw error;
    } finally {
      notice.cancel();
    }
  }

  async close(): Promise<void> {
    await this.#opened?.runtime.close();
  }

  /** An attempt that someone else has ended has a verdict. One that has ended itself has none, and the file has to tell. */
  async #hasLanded(share: OpenShare, { attempt, baseSize }: OutcomeUnknown, bytes: Buffer): Promise<boolean> {
    const verdict = await share.recovery.verdictOn(attempt);
    if (verdict === 'published' || verdict === 'evicted') return verdict === 'published';
    const found = await share.readWith(this.#path, (content) => content.slice(baseSize, baseSize + bytes.length));
    return found?.equals(bytes) ?? false;
  }
}
