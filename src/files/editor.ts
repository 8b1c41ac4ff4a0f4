import { AsyncResource } from 'node:async_hooks';
import { outerLocks } from '../locks/nesting.js';
import { WaitDeadline } from '../locks/wait-deadline.js';
import { keyOf } from '../share/key.js';
import { absoluteFrom, childOf, likelyRelative } from '../share/paths.js';
import { type Change, type EditOptions, isBlind, nestedWrite, refuseAfterLock, refuseFolderPath } from './edit.js';
import type { PendingEdit } from './edit-batch.js';
import { FileWriteQueue, type WriteServices } from './write-queue.js';

/** Changes the files of one share. Edits that wait for the same file at the same time are combined. */
export class Editor {
  readonly #services: WriteServices;
  readonly #queues = new Map<string, FileWriteQueue>();

  constructor(services: WriteServices) {
    this.#services = services;
  }

  /** Resolves once the change is on disk. */
  edit(path: string, change: Change, options: EditOptions = {}): Promise<void> {
    const enclosingLocks = outerLocks();
    // An edit that its caller does not await still happens inside the caller's locks.
    const retained = enclosingLocks.map(({ owner }) => owner?.retain());
    const done = new Promise<void>((resolve, reject) => {
      const given = absoluteFrom(this.#services.info.root, path);
      refuseFolderPath(given);
      if (!options.fromRule && isBlind({ change, options })) refuseAfterLock(given);
      const deadline = new WaitDeadline(options, this.#services.locks);
      const context = new AsyncResource('pathlock.edit');
      const edit: PendingEdit = { change, options, deadline, enclosingLocks, context, retries: 0, resolve, reject };
      const relative = options.fromRule ? path : likelyRelative(this.#services.info.root, given);
      if (relative !== undefined) this.#enqueue(given, relative, edit);
      else this.#services.tree.locate(given).then((found) => this.#enqueue(given, found, edit), reject);
    });
    return retained.length === 0 ? done : done.finally(() => retained.forEach((release) => release?.()));
  }

  #enqueue(given: string, relative: string, edit: PendingEdit): void {
    const real = childOf(this.#services.info.root, relative);
    const key = keyOf(this.#services.info.id, relative);
    const { enclosingLocks, options } = edit;
    const outer = enclosingLocks.find((lock) => lock.key === key);
    if (outer?.rewriting) return edit.reject(nestedWrite(real));
    // Callers inside locks are kept apart from those outside, who may be waiting for them.
    const guards = options.fromRule ? [] : enclosingLocks.filter((lock) => lock.key !== key);
    const file = { given: options.fromRule ? undefined : given, relative, real, key, guards };
    const inside = guards.map(({ innerKey }) => innerKey).join();
    const name = `${file.given}\0${relative}\0${outer?.innerKey ?? enclosingLocks.length > 0}\0${inside}`;
    const existing = this.#queues.get(name);
    if (existing) return existing.add(edit);

    const queue = new FileWriteQueue(this.#services, file);
    this.#queues.set(name, queue);
    queue.add(edit);
    void queue.drain((moved) => {
      this.#queues.delete(name);
      for (const waiting of moved?.edits ?? []) this.#enqueue(given, moved!.relative, waiting);
    });
  }
}
