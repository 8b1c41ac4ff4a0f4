import { Worker } from 'node:worker_threads';
import { deferred, type Deferred, ignore } from '../support/async.js';
import { closedError, PathlockError } from '../support/errors.js';
import { bundledProgram } from '../support/package.js';
import type { Command, Report, ScanSummary, FileChange, WatchSetup } from './protocol.js';

export interface WatchListener {
  /** No more of this rule's changes come until the promise resolves. */
  changes(rule: number, changes: FileChange[]): Promise<void>;
  problem(rule: number, path: string, message: string): void;
  /** A share-relative folder has a staging folder. */
  hasStaging?(folder: string): void;
  crashed(error: unknown): void;
}

/** Finds changes in the watched folders of one share. */
export class Watcher {
  readonly #worker: Worker;
  readonly #scans = new Map<number, Deferred<ScanSummary>>();
  #closed = false;

  constructor(setup: WatchSetup, listener: WatchListener) {
    this.#worker = new Worker(bundledProgram('watch-thread'), {
      workerData: setup,
      execArgv: [],
      resourceLimits: { maxYoungGenerationSizeMb: 4 },
    });
    this.#worker.on('error', (error) => listener.crashed(error));
    this.#worker.on('message', (report: Report) => {
      const { rule } = report;
      if (report.kind === 'problem') listener.problem(rule, report.path, report.message);
      else if (report.kind === 'staging') listener.hasStaging?.(report.folder);
      else if (report.kind === 'changes')
        listener.changes(rule, report.changes).then(() => this.#send({ kind: 'ack', rule }), ignore);
      else {
        this.#scans.get(rule)?.resolve(report.summary);
        this.#scans.delete(rule);
      }
    });
  }

  /** Replaces what a rule's scans compare against. */
  async know(rule: number, pages: AsyncIterable<string>): Promise<void> {
    this.#send({ kind: 'know', rule, first: true, entries: '' });
    for await (const entries of pages) this.#send({ kind: 'know', rule, first: false, entries });
  }

  /** Resolves once what the scan found has been recorded. A rule's scans never overlap. */
  async scan(rule: number): Promise<ScanSummary> {
    for (let earlier; (earlier = this.#scans.get(rule));) await earlier.promise;
    if (this.#closed) throw closedError('the watcher');
    const scan = deferred<ScanSummary>();
    this.#scans.set(rule, scan);
    this.#send({ kind: 'scan', rule });
    return scan.promise;
  }

  /** Does not wait, because the thread may be stuck in the kernel. */
  close(): void {
    this.#closed = true;
    for (const scan of this.#scans.values()) scan.reject(closedError('the watcher'));
    this.#scans.clear();
    void this.#worker.terminate();
  }

  #send(command: Command): void {
    this.#worker.postMessage(command);
  }
}

/** For a single pass, which cannot wait for a folder as a daemon does. */
export function assertScanned({ failure }: ScanSummary): void {
  if (failure) throw new PathlockError('BAD_CONFIG', failure, { hint: "Otherwise, correct the rule's watch." });
}
