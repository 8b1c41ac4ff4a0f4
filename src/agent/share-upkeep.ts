import { forgetFolders, takeDueFolders } from '../files/protocol/record-folders.js';
import type { OpenShare } from '../files/open-share.js';
import { lookAtDue, type LookListener } from '../rules/late-writes/look.js';
import { makeAllDue } from '../rules/late-writes/retired-files.js';
import { childOf } from '../share/paths.js';
import { explain, hasCode } from '../support/errors.js';
import { pause } from '../support/time.js';
import type { Services } from './services.js';

const LOOK_EVERY_MS = 500;

/** What an agent does for a share as a whole, whichever rule or writer has left the work. */
export class ShareUpkeep {
  readonly #services: Services;
  readonly #share: OpenShare;
  readonly #stop: AbortSignal;
  /** The folders that have been warned of. */
  readonly #unfinishable = new Set<string>();

  constructor(services: Services, share: OpenShare, stop: AbortSignal) {
    this.#services = services;
    this.#share = share;
    this.#stop = stop;
  }

  /** Resolves once it has been stopped. */
  async keepUp(): Promise<void> {
    const signal = this.#stop;
    const keepLooking = async (): Promise<void> => {
      for (let all = true; !signal.aborted; await pause(LOOK_EVERY_MS, signal)) {
        await this.lookForLateWrites({ all }).then(
          () => (all = false),
          (error: unknown) => signal.aborted || this.#services.databaseState(error),
        );
      }
    };
    const keepFinishing = async (): Promise<void> => {
      for (; !signal.aborted; await pause(LOOK_EVERY_MS, signal))
        await this.finishRecords().catch((error: unknown) => signal.aborted || this.#services.databaseState(error));
    };
    await Promise.all([keepLooking(), keepFinishing()]);
  }

  /** Finishes the appends and the commits that dead writers have left anywhere in the share. */
  async finishRecords({ all = false } = {}): Promise<void> {
    const { database, info, sweeper } = this.#share;
    const idle: string[] = [];
    for (const folder of await takeDueFolders(database, info.id, { all })) {
      try {
        if (await sweeper.endRecords(folder)) idle.push(folder);
        this.#unfinishable.delete(folder);
      } catch (error) {
        if (hasCode(error, 'DATABASE_UNREACHABLE', 'CLOSED')) throw error;
        if (this.#unfinishable.has(folder)) continue;
        this.#unfinishable.add(folder);
        this.#services.log.write('warn', 'commit.unfinished', `cannot finish a commit there: ${explain(error)}`, {
          path: childOf(info.root, folder),
        });
      }
    }
    await forgetFolders(database, info.id, idle);
  }

  /** Looks at the retired files that are due, or at all of them. */
  async lookForLateWrites({ all }: { all: boolean }): Promise<void> {
    const { database, log } = this.#services;
    if (all) await makeAllDue(database, this.#share.info.id);
    const listener: LookListener = {
      returned(path, isTakenByRule) {
        const message = `it was written to after it had been handled, and is back${isTakenByRule ? ' as a new version' : ', where its rule does not take it'}`;
        log.write(isTakenByRule ? 'info' : 'warn', 'file.returned', message, { path });
      },
      left: (path) =>
        log.write(
          'warn',
          'file.changed_late',
          'it was changed or moved after it had been handled, and is not handled again',
          {
            path,
          },
        ),
      failed: (path, error) =>
        log.write('warn', 'file.unchecked', `cannot check it for late writes: ${explain(error)}`, { path }),
    };
    await lookAtDue(this.#share, listener, this.#stop);
  }
}
