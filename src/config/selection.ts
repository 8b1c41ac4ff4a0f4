import path from 'node:path';
import picomatch from 'picomatch';
import type { Order } from './config.js';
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

/** The endings that download and copy tools give a file until it is whole, and those of their progress files. */
const UNFINISHED = [
  ...['part', 'partial', 'filepart', 'tmp', 'temp', 'swp', 'writing', 'uploading', 'incomplete', 'inprogress'],
  ...['download', 'crdownload', 'opdownload', 'fdmdownload', 'crswap', 'ytdl', 'aria2', 'lftp-pget-status'],
  ...['!qb', '!ut', '!bt', 'bc!', '!sync', '_copying_'],
];

/** The litter of editors, desktops and file servers. */
const JUNK = [
  '.*',
  '*~',
  '~\\$*',
  '#*#',
  '{Thumbs.db,desktop.ini,lost+found,System Volume Information}',
  '{@eaDir,@Recycle,@Recently-Snapshot,#recycle,#snapshot,~snapshot,\\$RECYCLE.BIN}',
];

// A name may have a line break in it, and macOS sends accents decomposed.
const compile = (glob: string): RegExp =>
  picomatch.makeRe(glob.normalize('NFC'), { dot: true, flags: 'is', nonegate: true });

const endingOf = (name: string): string => name.slice(name.lastIndexOf('.') + 1 || name.length).toLowerCase();

/** rsync's name for a file until it is whole. Six small letters are more likely an ending, as in .app.config. */
const RSYNC_NAME = /^\.(.+)\.(?![a-z]{6})[A-Za-z0-9]{6}$/s;

let junk: RegExp | undefined;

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
    this.#unfinished = new Set(UNFINISHED.filter((ending) => !isAskedFor(ending)));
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
    const ending = endingOf(name);
    if (this.#unfinished.has(ending)) return `it is on the junk list, as *.${ending}`;
    if ((junk ??= new RegExp(JUNK.map((glob) => compile(glob).source).join('|'), 'is')).test(name))
      return `it is on the junk list, as ${JUNK.find((glob) => compile(glob).test(name))?.replaceAll('\\', '')}`;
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
    const names = relative.split('/');
    if (this.takesFolders) return `the rule takes its folder ${names[0]} as a whole`;
    for (let depth = 1; depth <= names.length; depth++) {
      const folder = names.slice(0, depth).join('/');
      const why = this.whyIgnored(folder, names[depth - 1]!);
      if (why) return `its folder ${folder} is not walked: ${why}`;
    }
    return undefined;
  }

  /** For a file that has a temporary name, the path that it will have. */
  #finalPathOf(relative: string): string | undefined {
    const { dir, base } = path.parse(relative);
    const name = this.#unfinished.has(endingOf(base))
      ? base.slice(0, base.lastIndexOf('.'))
      : RSYNC_NAME.exec(base)?.[1];
    return name ? path.join(dir, name) : undefined;
  }

  /** Under an order, an upload with a temporary name holds the place of the file that it will be. Gives that file. */
  placeHeldBy(relative: string): string | undefined {
    const final = this.#selection.order && !this.takesFolders ? this.#finalPathOf(relative) : undefined;
    return final && !this.whyNotSelected(final) ? final : undefined;
  }

  /** For a folder that is one delivery: its marker, and what it still waits for. A marker can overtake a parallel upload. */
  readinessOf<Stat>(files: { relative: string; stat: Stat }[]): {
    marker: Stat | undefined;
    awaited: string | undefined;
  } {
    const name = this.#selection.marker;
    const marker = files.find(({ relative }) => relative.toLowerCase() === name?.toLowerCase())?.stat;
    if (name !== undefined && !marker) return { marker, awaited: `its marker ${name}` };
    const unfinished = files.find(({ relative }) => this.#finalPathOf(relative));
    return {
      marker,
      awaited: files.length === 0 ? 'its first file' : unfinished && `the end of the upload ${unfinished.relative}`,
    };
  }

  /** The name of the marker that a file waits for. */
  markerFor(name: string): string | undefined {
    return this.#selection.marker && fill(this.#selection.marker, nameParts(name));
  }
}
