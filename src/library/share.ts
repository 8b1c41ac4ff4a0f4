import { Readable } from 'node:stream';
import type { Change, EditOptions } from '../files/edit.js';
import { moveFile, removeFile } from '../files/move-remove.js';
import type { OpenShare } from '../files/open-share.js';
import type { LockablePath } from '../files/path-locks.js';
import { editFromStream } from '../files/spool.js';
import { Runtime } from '../runtime/runtime.js';
import { keyNumber } from '../share/key.js';
import { absoluteFrom } from '../share/paths.js';
import { linkedController, unlessAborted, untilAborted } from '../support/async.js';
import { asBuffer, toBytes } from '../support/bytes.js';
import { changedButNotReturned, notADocument, toText } from './formats.js';
import { JsonDocument } from './json-document.js';
import { isContainer } from './json-rewriter.js';
import { LockingHandle } from './locking-handle.js';
import type { Awaitable, Data, Share, ShareOptions, WaitOptions } from './types.js';
import { updateTexts } from './update-texts.js';

/** Opens the share that `path` lies in, and checks that the database is the share's own. */
export async function openShare(path: string, options: ShareOptions = {}): Promise<Share> {
  const { runtime, share } = await Runtime.forPath(path, options);
  return new ShareHandle(runtime, share);
}

class ShareHandle extends LockingHandle implements Share {
  readonly root: string;
  readonly #share: OpenShare;

  constructor(runtime: Runtime, share: OpenShare) {
    super(runtime, 'the share');
    this.root = share.info.root;
    this.#share = share;
  }

  async update(
    path: string,
    change: (text: string | undefined) => Awaitable<string | undefined | void>,
    options?: WaitOptions,
  ): Promise<string> {
    let left: string | undefined;
    const apply = (current: Buffer | undefined): Edited => {
      const before = current && toText(current, path);
      return andThen(change(before), (after) => {
        left = after ?? before;
        return after === undefined ? undefined : toBytes(after);
      });
    };
    await this.#edit(path, { kind: 'transform', apply }, options);
    return left as string;
  }

  async updateBytes(
    path: string,
    change: (bytes: Buffer | undefined) => Awaitable<Uint8Array | undefined | void>,
    options?: WaitOptions,
  ): Promise<Buffer | undefined> {
    let left: Uint8Array | undefined;
    // A copy, because other callers share `current`, and this one may change it in place and then throw.
    const apply = (current: Buffer | undefined): Edited => {
      const copy = current && Buffer.from(current);
      return andThen(change(copy), (after) => {
        if (after === undefined && copy && !copy.equals(current)) throw changedButNotReturned();
        left = after === undefined ? current : toBytes(after);
        return after === undefined ? undefined : left;
      });
    };
    await this.#edit(path, { kind: 'transform', apply }, options);
    return left && asBuffer(left);
  }

  async updateJson<Value>(
    path: string,
    change: (value: Value | undefined) => Awaitable<Value | undefined | void>,
    options?: WaitOptions,
  ): Promise<Value | undefined> {
    let left: Value | undefined;
    const apply = (text: string | undefined): Awaitable<string | undefined> => {
      const document = new JsonDocument(text, path);
      return andThen(change(document.value as Value | undefined), (after) => {
        if (after !== undefined && isContainer(document.value) && !isContainer(after)) throw notADocument(after);
        left = (after === undefined ? document.value : after) as Value | undefined;
        return document.textFor(after);
      });
    };
    await this.update(path, apply, options);
    return left;
  }

  updateStream(path: string, change: Parameters<Share['updateStream']>[1], options?: WaitOptions): Promise<void> {
    const rewrite: Change = {
      kind: 'rewrite',
      async apply({ base, write, signal }) {
        const stop = linkedController(signal);
        // `pipe` passes no error on, so an output that is fed from a failed input may never end.
        const input =
          base &&
          Readable.from(base.copies(), { objectMode: false }).on(
            'error',
            (error) => error.name === 'AbortError' || stop.abort(error),
          );
        try {
          const output = await unlessAborted(Promise.resolve(change(input, { signal })), stop.signal);
          if (output === undefined) return false;
          for await (const chunk of isStream(output) ? untilAborted(output, stop.signal) : [output])
            await write(toBytes(chunk));
          return true;
        } finally {
          stop.unlink();
          input?.destroy();
        }
      },
    };
    return this.#edit(path, rewrite, options);
  }

  updateAll(
    paths: readonly string[],
    change: Parameters<Share['updateAll']>[1],
    options: WaitOptions = {},
  ): Promise<(string | undefined)[]> {
    return this.track(() => updateTexts(this.#share, paths, change, waiting(options)));
  }

  async readAll(paths: readonly string[], options: WaitOptions = {}): Promise<(string | undefined)[]> {
    const contents = await this.track(() => this.#share.readAll(paths, waiting(options)));
    return contents.map((bytes, index) => bytes && toText(bytes, paths[index]!));
  }

  move(from: string, to: string, options: WaitOptions = {}): Promise<void> {
    return this.track(() => moveFile(this.#share, from, to, waiting(options)));
  }

  remove(path: string, options: WaitOptions = {}): Promise<boolean> {
    return this.track(() => removeFile(this.#share, path, waiting(options)));
  }

  append(path: string, data: Data, options?: WaitOptions): Promise<void> {
    return this.#put(path, 'append', data, options);
  }

  write(path: string, data: Data, options?: WaitOptions): Promise<void> {
    return this.#put(path, 'replace', data, options);
  }

  async read(path: string): Promise<string | undefined> {
    const bytes = await this.readBytes(path);
    return bytes && toText(bytes, path);
  }

  readBytes(path: string): Promise<Buffer | undefined> {
    // The stream of a write that is under way may read.
    return this.trackWhileClosing(() => this.#share.read(path));
  }

  key(path: string): Promise<bigint> {
    return this.track(() => this.#share.keyOf(path).then(keyNumber));
  }

  protected lockable(path: string): LockablePath {
    return { share: this.#share, given: absoluteFrom(this.root, path) };
  }

  #put(path: string, kind: 'append' | 'replace', data: Data, options: WaitOptions = {}): Promise<void> {
    const { editor } = this.#share;
    return this.track(() =>
      isStream(data)
        ? editFromStream(editor, path, kind, data, waiting(options))
        : editor.edit(path, { kind, bytes: toBytes(data) }, waiting(options)),
    );
  }

  #edit(path: string, change: Change, options: WaitOptions = {}): Promise<void> {
    return this.track(() => this.#share.editor.edit(path, change, waiting(options)));
  }
}

type Edited = Uint8Array | undefined | Promise<Uint8Array | undefined>;

/** Like `then`, but a plain value stays one, so that a batch of synchronous functions awaits nothing. */
function andThen<T, Result>(value: Awaitable<T>, next: (value: T) => Result): Result | Promise<Result> {
  return typeof (value as PromiseLike<T> | undefined)?.then === 'function'
    ? Promise.resolve(value).then(next)
    : next(value as T);
}

function waiting({ timeout, signal }: WaitOptions): EditOptions {
  return { timeout, signal };
}

function isStream(data: Data): data is AsyncIterable<string | Uint8Array> {
  return typeof data === 'object' && data !== null && Symbol.asyncIterator in data;
}
