import picomatch from 'picomatch';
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
  '{@eaDir,@Recycle,#recycle,#snapshot,~snapshot,\\$RECYCLE.BIN}',
];

// A name may have a line break in it, and macOS sends accents decomposed.
const compile = (glob: string): RegExp =>
  picomatch.makeRe(glob.normalize('NFC'), { dot: true, flags: 'is', nonegate: true });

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
      selection.marker &&
      fill(selection.marker, { name: '\0', stem: '\0', ext: '\0' }).replace(/[$()*+.?[\\\]^{|}]/g, '\\$&');
    this.#marker = literal ? new RegExp(`^${literal.replace(/\0+/g, '.+')}$`, 'is') : undefined;
  }

  /** Why neither this entry nor, for a folder, anything in it is taken. Its folders are not considered. */
  whyIgnored(relative: string, name: string): string | undefined {
    const ending = name.slice(name.lastIndexOf('.') + 1 || name.length).toLowerCase();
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
    const names = relative.split('/');
    for (let depth = 1; depth < names.length; depth++) {
      const folder = names.slice(0, depth).join('/');
      const why = this.whyIgnored(folder, names[depth - 1]!);
      if (why) return `its folder ${folder} is not walked: ${why}`;
    }
    return this.whyNotMatched(relative, names.at(-1)!);
  }

  /** The name of the marker that a file waits for. */
  markerFor(name: string): string | undefined {
    return this.#selection.marker && fill(this.#selection.marker, nameParts(name));
  }
}
