import type { OpenShare } from '../files/open-share.js';
import type { Runtime } from '../runtime/runtime.js';
import { refuseOwnFiles, childOf, relativeTo } from '../share/paths.js';
import { endsWithin } from '../support/async.js';
import { hasCode, invalidArgument, PathlockError } from '../support/errors.js';
import { Problem } from './problems.js';

/** A path that a client has given, in its share. The share's own calls refuse it if a link or `..` leads out of there. */
export interface ServedPath {
  share: OpenShare;
  given: string;
}

/** A mount that hangs must not hold up the refusal of a path that is in no share. */
const SEARCH_MS = 2000;

/** The shares that a server was told to serve. Each is opened when it is first needed, since its mount may come late. */
export class ServedShares {
  readonly #runtime: Runtime;
  readonly #folders: string[];
  readonly #opening = new Map<string, Promise<OpenShare>>();
  /** By the folder as it was named, and by its real path. */
  readonly #open = new Map<string, OpenShare>();

  constructor(runtime: Runtime, folders: string[]) {
    this.#runtime = runtime;
    this.#folders = folders;
  }

  async openAll(): Promise<void> {
    for (const folder of this.#folders) await this.#openFolder(folder);
  }

  async find(path: string): Promise<ServedPath> {
    if (!path.startsWith('/') || path.includes('\0'))
      throw invalidArgument(
        `${JSON.stringify(path)} is not an absolute path`,
        'Give the whole path, from its first slash.',
      );
    const found = this.#amongOpen(path);
    if (found) return found;
    const named = this.#folders.find((folder) => relativeTo(folder, path) !== undefined);
    if (named) {
      await this.#openFolder(named).catch((error: unknown) => {
        throw hasCode(error, 'NOT_A_SHARE') ? new Problem(503, error.code, error.message, error.hint) : error;
      });
    } else {
      // The client may have given the real path of a share that was named through a link.
      await endsWithin(SEARCH_MS, Promise.allSettled(this.#folders.map((folder) => this.#openFolder(folder))));
    }
    return this.#amongOpen(path) ?? Promise.reject(this.#notServed(path));
  }

  /** Paths that have to be in one share. */
  async findAll(paths: string[]): Promise<{ share: OpenShare; paths: string[] }> {
    const found = await Promise.all(paths.map((path) => this.find(path)));
    return { share: found[0]!.share, paths: found.map(({ given }) => given) };
  }

  #amongOpen(path: string): ServedPath | undefined {
    for (const [folder, share] of this.#open) {
      const relative = relativeTo(folder, path);
      if (relative === undefined) continue;
      refuseOwnFiles(relative);
      return { share, given: childOf(share.info.root, relative) };
    }
    return undefined;
  }

  #openFolder(folder: string): Promise<OpenShare> {
    const open = async (): Promise<OpenShare> => {
      const share = await this.#runtime.open(folder);
      // Serving the whole share would give away more than was named.
      if ((await share.tree.locate(folder)) !== '') {
        const hint = `Name its top folder, ${share.info.root}.`;
        throw new PathlockError('BAD_CONFIG', `${folder} is only a part of a share`, { hint, path: folder });
      }
      this.#open.set(folder, share).set(share.info.root, share);
      return share;
    };
    const forget = (error: unknown): Promise<never> => (this.#opening.delete(folder), Promise.reject(error));
    if (!this.#opening.has(folder)) this.#opening.set(folder, open().catch(forget));
    return this.#opening.get(folder)!;
  }

  #notServed(path: string): PathlockError {
    const hint = `It serves ${this.#folders.join(', ') || 'no share'}. Name others in api.shares, or after pathlock serve.`;
    return new PathlockError('NOT_A_SHARE', `${path} is in no share that this server serves`, { hint, path });
  }
}
