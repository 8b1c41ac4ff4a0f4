import { FSWatcher } from 'chokidar';

export interface HintListener {
  /** Something may have happened to a name. */
  touched(folder: string, name: string): void;
  /** A folder is watched from now on. What happened in it before went unheard. */
  watching(folder: string): void;
  failed(error: unknown): void;
}

/**
 * chokidar would list and stat every entry of each folder that it watches, which the scanner has just done. No public
 * option turns that off, and on 100,000 files it costs about 2 s of CPU and 400 MB.
 */
class FolderWatcher extends FSWatcher {
  override createScanStream(): undefined {
    return undefined;
  }
}

/**
 * Reports local changes as the kernel sees them. They are only hints: other hosts' writes and an overflow give no event.
 * chokidar may change `raw` and `createScanStream`, so its version is pinned, and test/watch/hints.test.js checks both.
 */
export class Hints {
  /** Each watched folder's identity. */
  readonly #watched = new Map<string, string>();
  readonly #watcher: FSWatcher;

  constructor(listener: HintListener) {
    this.#watcher = new FolderWatcher({
      backend: 'native',
      depth: 0,
      atomic: false,
      followSymlinks: false,
      ignored: (path) => !this.#watched.has(path),
    })
      .on('raw', (_event, name, details) => {
        const { watchedPath } = details as { watchedPath?: string };
        if (watchedPath !== undefined && name && !name.startsWith('.pathlock')) listener.touched(watchedPath, name);
      })
      .on('addDir', (folder) => listener.watching(folder))
      .on('error', (error) => listener.failed(error));
  }

  /** Call on every scan: a watch dies with its folder, and another folder may take the name. */
  watch(folder: string, identity: string): void {
    if (this.#watched.get(folder) === identity) return;
    this.unwatch(folder);
    this.#watched.set(folder, identity);
    this.#watcher.add(folder);
  }

  unwatch(folder: string): void {
    if (this.#watched.delete(folder)) this.#watcher.unwatch(folder);
  }

  unwatchAll(): void {
    for (const folder of [...this.#watched.keys()]) this.unwatch(folder);
  }
}
