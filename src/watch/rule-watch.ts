import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { Selection } from '../config/selection.js';
import system from '../files/fs/system.cjs';
import { assertMounted } from '../share/find.js';
import type { ShareRoot } from '../share/marker.js';
import { relativeTo } from '../share/paths.js';
import { ignore } from '../support/async.js';
import { fileError, isErrno } from '../support/errno.js';
import { explain, messageOf } from '../support/errors.js';
import { now } from '../support/time.js';
import { BundleScanner } from './bundle-scanner.js';
import { ChangeBuffer } from './change-buffer.js';
import type { Hints } from './hints.js';
import type { AnyScanner, Command, Report, ScanSummary } from './protocol.js';
import { Scanner } from './scanner.js';

/** Long enough for a file's create, write and close to arrive as one. */
const GATHER_MS = 10;
const YIELD_EVERY_MS = 10;

/** One rule's scans and hints, on the watching thread. */
export class RuleWatch {
  readonly #share: ShareRoot;
  readonly #rule: number;
  readonly #report: (report: Report) => void;
  readonly #scanner: AnyScanner;
  readonly #buffer: ChangeBuffer;
  readonly #hints: Hints | undefined;
  #touched = new Map<string, Set<string>>();
  #changes = 0;
  #isInFullScan = false;
  /** The steps of different scans take turns, so that each change is known to come from a full scan or not. */
  #lastStep: Promise<unknown> = Promise.resolve();
  #warnedOfHints = false;

  constructor(
    share: ShareRoot,
    rule: number,
    selection: Selection,
    HintsClass: typeof Hints | undefined,
    report: (report: Report) => void,
  ) {
    this.#share = share;
    this.#rule = rule;
    this.#report = report;
    this.#buffer = new ChangeBuffer((changes) => report({ kind: 'changes', rule, changes }));
    this.#scanner = new (selection.unit ? BundleScanner : Scanner)(share.root, selection, {
      changed: (change) => {
        this.#changes++;
        this.#buffer.add(change, { isFromFullScan: this.#isInFullScan });
      },
      problem: (path, message) => report({ kind: 'problem', rule, path, message }),
      entering: (folder, identity) => this.#hints?.watch(folder, identity),
      hasStaging: (folder) => report({ kind: 'staging', rule, folder }),
      left: (folder) => this.#hints?.unwatch(folder),
    });
    if (!HintsClass) return;
    this.#hints = new HintsClass({
      touched: (folder, name) => this.#gather(folder, name),
      watching: (folder) => this.#gather(folder, ''),
      failed: (error) => this.#warnOfHints(error),
    });
  }

  async handle(command: Command): Promise<void> {
    if (command.kind === 'ack') return this.#buffer.acknowledge();
    if (command.kind === 'scan')
      return this.#report({ kind: 'scanned', rule: this.#rule, summary: await this.#scanAll() });
    if (command.first) this.#scanner.forgetFiles();
    const fields = command.entries.split('//');
    for (let index = 1; index < fields.length; index += 2) this.#scanner.know(fields[index - 1]!, fields[index]!);
  }

  async #scanAll(): Promise<ScanSummary> {
    const started = now();
    const changesBefore = this.#changes;
    let trouble: Pick<ScanSummary, 'failure' | 'missing'> = {};
    try {
      await assertMounted(system.blocking, this.#share);
      await this.#run(this.#scanner.scan(), true);
    } catch (error) {
      trouble = {
        failure: explain(fileError('CANNOT_OPEN', 'watch', this.#scanner.top, error)),
        missing: isErrno(error, 'ENOENT'),
      };
      // An unmount ends the watches with no event, so the next scan has to set them up again.
      this.#hints?.unwatchAll();
    }
    const durationMs = now() - started;
    this.#buffer.endFullScan();
    await this.#buffer.drain();
    return {
      files: this.#scanner.fileCount,
      changes: this.#changes - changesBefore,
      durationMs,
      ...trouble,
    };
  }

  async #run(scan: AsyncGenerator<void>, isFull = false): Promise<void> {
    const step = async (): Promise<boolean> => {
      this.#isInFullScan = isFull;
      try {
        return !(await scan.next()).done;
      } finally {
        this.#isInFullScan = false;
      }
    };
    for (let yieldedAt = now(); await (this.#lastStep = this.#lastStep.then(step, step));) {
      if (now() - yieldedAt < YIELD_EVERY_MS) continue;
      this.#buffer.flush();
      await (this.#buffer.isFull ? this.#buffer.drain() : yieldToEventLoop());
      yieldedAt = now();
    }
    this.#buffer.flush();
  }

  /** The empty name stands for a folder that has only now come under watch. */
  #gather(folder: string, name: string): void {
    if (this.#touched.size === 0) setTimeout(() => this.#followHints(), GATHER_MS);
    const names = this.#touched.get(folder) ?? new Set();
    this.#touched.set(folder, names.add(name));
  }

  #followHints(): void {
    const touched = this.#touched;
    this.#touched = new Map();
    const toScan = [...touched].flatMap(([folder, names]) =>
      [...names].flatMap(
        (name) => (name === '' ? this.#ifChangedSinceListed(folder) : this.#scanner.hint(folder, name)) ?? [],
      ),
    );
    // A failure here is one that the next full scan meets too, and reports.
    for (const path of new Set(toScan)) this.#run(this.#scanner.scan(path, false)).catch(ignore);
    this.#buffer.flush();
  }

  #ifChangedSinceListed(folder: string): string | undefined {
    const relative = relativeTo(this.#scanner.top, folder);
    return relative !== undefined && this.#scanner.mayHaveGrown(relative) ? relative : undefined;
  }

  #warnOfHints(error: unknown): void {
    if (this.#warnedOfHints) return;
    this.#warnedOfHints = true;
    const message = `some changes will be found only by scans (${messageOf(error)}); if that is the limit, raise fs.inotify.max_user_watches`;
    this.#report({ kind: 'problem', rule: this.#rule, path: this.#scanner.top, message });
  }
}
