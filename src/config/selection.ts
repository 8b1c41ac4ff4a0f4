import path from 'node:path';
import picomatch from 'picomatch';
import type { Order } from './config.js';
import * as names from './names.js';
import { fill, nameParts } from './placeholders.js';

/** Which files a rule takes. It is the same on every host, so its paths are relative: `watch` to the share, the rest to `watch`. */
export interface Selection {
  watch: string;
  include: string[];
  exclude: string[];
  /** The rule's own archives, outputs and merge target, and where other rules archive its files. */
  own: string[];
  marker?: string | undefined;
  stableForMs: number;
  /** An earlier release has neither of these. */
  unit?: 'folder' | undefined;
  order?: Order | undefined;
}

// A name may have a line break in it, and macOS sends accents decomposed.
const compile = (glob: string): RegExp =>
  picomatch.makeRe(glob.normalize('NFC'), { dot: true, flags: 'is', nonegate: true });

/** Decides about paths relative to the watched folder. */
export class Selector {
  readonly #selection: Selection;
  readonly #include: RegExp[];
  readonly #exclude: { glob: string; pattern: RegExp; byName: boolean }[];
  readonly #unfinished: Set<string>;
  readonly #marker: RegExp | undefined;

  constructor(selection: Selection) {
    this.#selection = selection;
    // An ending that a pattern spells out is what the user's real files have.
    const isAskedFor = (ending: string): boolean =>
      selection.include.some((glob) => glob.toLowerCase().endsWith(`.${ending}`));
    this.#unfinished = new Set(names.UNFINISHED_ENDINGS.filter((ending) => !isAskedFor(ending)));
    this.#include = selection.include.map(compile);
    this.#exclude = selection.exclude.map((given) => {
      const glob = given.replace(/\/$/, '');
      return { glob: given, pattern: compile(glob), byName: !glob.includes('/') };
    });
    const literal =
      !selection.unit &&
      selection.marker &&
      fill(selection.marker, { name: '\0', stem: '\0', ext: '\0' }).replace(/[$()*+.?[\\\]^{|}]/g, '\\$&');
    this.#marker = literal ? new RegExp(`^${literal.replace(/\0+/g, '.+')}$`, 'is') : undefined;
  }

  get takesFolders(): boolean {
    return this.#selection.unit === 'folder';
  }

  /** Why neither this entry nor, for a folder, anything in it is taken. Its folders are not considered. */
  whyIgnored(relative: string, name: string): string | undefined {
    const ending = names.endingOf(name);
    if (this.#unfinished.has(ending)) return `it is on the junk list, as *.${ending}`;
    if (names.isNeverTaken(name)) return 'it is on the junk list';
    if (this.#selection.own.includes(relative)) return 'it is where files are archived or written';
    const excluded = this.#exclude.find(({ pattern, byName }) =>
      pattern.test((byName ? name : relative).normalize('NFC')),
    );
    return excluded && `it is excluded by ${excluded.glob}`;
  }

  /** Why a file is not taken, if its folders are walked. */
  whyNotMatched(relative: string, name: string): string | undefined {
    if (this.takesFolders && this.#selection.own.some((place) => place.startsWith(`${relative}/`)))
      return 'it is where files are archived or written';
    if (this.#marker?.test(name)) return 'it is a marker';
    const normal = relative.normalize('NFC');
    const included = this.#include.some((pattern) => pattern.test(normal));
    return (
      this.whyIgnored(relative, name) ??
      (included ? undefined : `it matches none of ${this.#selection.include.join(', ')}`)
    );
  }

  /** Why a file is not taken, all things considered. */
  whyNotSelected(relative: string): string | undefined {
    const cut = relative.lastIndexOf('/');
    return (
      (cut < 0 ? undefined : this.whyNotWalked(relative.slice(0, cut))) ??
      this.whyNotMatched(relative, relative.slice(cut + 1))
    );
  }

  /** Why nothing in a folder is taken as a file. */
  whyNotWalked(relative: string): string | undefined {
    const parts = relative.split('/');
    if (this.takesFolders) return `the rule takes its folder ${parts[0]} as a whole`;
    for (let depth = 1; depth <= parts.length; depth++) {
      const folder = parts.slice(0, depth).join('/');
      const why = this.whyIgnored(folder, parts[depth - 1]!);
      if (why) return `its folder ${folder} is not walked: ${why}`;
    }
    return undefined;
  }

  /** Whether a scan lists a folder. Under an order, that includes one whose files hold the places of others. */
  isListed(relative: string, name: string): boolean {
    return !this.whyIgnored(relative, name) || Boolean(this.#selection.order && name === names.RSYNC_HOLDING_FOLDER);
  }

  /** Under an order, an upload with a temporary name holds the place of what it will be. Gives that path. */
  placeHeldBy(relative: string): string | undefined {
    if (!this.#selection.order) return undefined;
    const { dir, base } = path.parse(relative);
    const isHeld = path.basename(dir) === names.RSYNC_HOLDING_FOLDER;
    const finalNames = names.finalNamesOf(base, this.#unfinished) ?? (isHeld ? [base] : []);
    return finalNames
      .map((name) => path.join(isHeld ? path.dirname(dir) : dir, name))
      .find((final) => !this.whyNotSelected(final));
  }

  #isUnfinished(relative: string): boolean {
    const folders = relative.split('/');
    return names.finalNamesOf(folders.pop()!, this.#unfinished) !== undefined || folders.some(names.holdsUnfinished);
  }

  /** For a folder that is one delivery: its marker, and what it still waits for. A marker can overtake a parallel upload. */
  readinessOf<Stat>(all: { relative: string; stat: Stat }[]): {
    marker: Stat | undefined;
    awaited: string | undefined;
    unfinished?: Stat | undefined;
  } {
    const name = this.#selection.marker;
    const files = all.filter(({ relative }) => !names.isInLitter(relative));
    const marker = files.find(({ relative }) => relative.toLowerCase() === name?.toLowerCase())?.stat;
    if (name !== undefined && !marker) return { marker, awaited: `its marker ${name}` };
    // A sidecar can have a name like one of rsync's, but then its own file is beside it.
    const paths = new Set(files.map(({ relative }) => relative));
    const isSidecar = (relative: string): boolean => paths.has(names.fileOfSidecar(relative) ?? '');
    const unfinished = files.find(({ relative }) => this.#isUnfinished(relative) && !isSidecar(relative));
    return {
      marker,
      unfinished: unfinished?.stat,
      awaited: files.length === 0 ? 'its first file' : unfinished && `the end of the upload ${unfinished.relative}`,
    };
  }

  /** The name of the marker that a file waits for. */
  markerFor(name: string): string | undefined {
    return this.#selection.marker && fill(this.#selection.marker, nameParts(name));
  }
}
