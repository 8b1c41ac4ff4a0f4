import path from 'node:path';

/** Those that come from a file's name, which whoever delivers the file has chosen. */
export const FILE_PLACEHOLDERS = ['path', 'parent', 'relpath', 'reldir', 'name', 'stem', 'ext', 'mtime'] as const;
export const RULE_PLACEHOLDERS = ['dir', 'date'] as const;
export const ALL_PLACEHOLDERS = [...FILE_PLACEHOLDERS, ...RULE_PLACEHOLDERS, 'output'];

export type Placeholders = Partial<
  Record<(typeof FILE_PLACEHOLDERS | typeof RULE_PLACEHOLDERS)[number] | 'output', string>
>;

// `{{name}}` stands for `{name}`, and a shell's `${name}` is left alone.
const PLACEHOLDER = /\{\{(\w+)\}\}|(?<!\$)\{ *([A-Za-z]+) *\}/g;

export function placeholdersIn(template: string): string[] {
  return [...template.matchAll(PLACEHOLDER)].flatMap(([, , name]) => name ?? []);
}

/** Fills in one pass, so braces in a file's name stay text. */
export function fill(template: string, values: Placeholders): string {
  return template.replace(PLACEHOLDER, (whole, escaped: string | undefined, name: keyof Placeholders) =>
    escaped === undefined ? (values[name] ?? whole) : `{${escaped}}`,
  );
}

/** Like `fill`, but a file's name cannot turn the argument into an option. */
export function fillArgument(template: string, values: Placeholders): string {
  const argument = fill(template, values);
  return argument.startsWith('-') && !template.startsWith('-') ? `./${argument}` : argument;
}

export function nameParts(name: string): { name: string; stem: string; ext: string } {
  const { name: stem, ext } = path.parse(name);
  return { name, stem, ext };
}

export interface Clock {
  /** Missing for this host's. */
  timezone?: string | undefined;
  /** The file's. */
  mtimeMs?: number;
}

const dateFormats = new Map<string | undefined, Intl.DateTimeFormat>();

/** Sweden writes dates as ISO 8601 does. */
function dateOf(ms: number, timeZone: string | undefined): string {
  if (!dateFormats.has(timeZone))
    dateFormats.set(timeZone, new Intl.DateTimeFormat('sv-SE', { timeZone, dateStyle: 'short' }));
  return dateFormats.get(timeZone)!.format(ms);
}

export function rulePlaceholders(dir: string, { timezone }: Clock): Placeholders & { dir: string } {
  return { dir, date: dateOf(Date.now(), timezone) };
}

/** The placeholders that follow from a file's path alone. */
export function pathPlaceholders(
  dir: string,
  relpath: string,
): Placeholders & Record<'dir' | 'path' | 'relpath' | 'reldir' | 'name', string> {
  const file = path.join(dir, relpath);
  return {
    ...nameParts(path.basename(relpath)),
    dir,
    path: file,
    parent: path.dirname(file),
    relpath,
    reldir: path.dirname(relpath),
  };
}

export function filePlaceholders(dir: string, relpath: string, clock: Clock): ReturnType<typeof pathPlaceholders> {
  const mtime = dateOf(clock.mtimeMs ?? Date.now(), clock.timezone);
  return { ...rulePlaceholders(dir, clock), ...pathPlaceholders(dir, relpath), mtime };
}

/** A path template as its folders up to the first placeholder, and the rest. */
export function splitTemplate(template: string): { fixed: string; rest: string } {
  const parts = template.split('/');
  const first = parts.findIndex((part) => part.search(PLACEHOLDER) >= 0);
  if (first < 0) return { fixed: template, rest: '' };
  return { fixed: parts.slice(0, first).join('/') || '/', rest: parts.slice(first).join('/') };
}
