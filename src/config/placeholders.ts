import path from 'node:path';

/** Those that come from a file's name, which whoever delivers the file has chosen. */
export const FILE_PLACEHOLDERS = ['path', 'relpath', 'reldir', 'name', 'stem', 'ext'] as const;
export const RULE_PLACEHOLDERS = ['dir', 'date'] as const;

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

export function rulePlaceholders(dir: string): Placeholders & { dir: string } {
  const today = new Date();
  const date = [today.getFullYear(), today.getMonth() + 1, today.getDate()]
    .map((part) => String(part).padStart(2, '0'))
    .join('-');
  return { dir, date };
}

export function filePlaceholders(
  dir: string,
  relpath: string,
): Placeholders & Record<'dir' | 'path' | 'relpath' | 'reldir' | 'name', string> {
  return {
    ...rulePlaceholders(dir),
    ...nameParts(path.basename(relpath)),
    path: path.join(dir, relpath),
    relpath,
    reldir: path.dirname(relpath),
  };
}

/** A path template as its folders up to the first placeholder, and the rest. */
export function splitTemplate(template: string): { fixed: string; rest: string } {
  const parts = template.split('/');
  const first = parts.findIndex((part) => part.search(PLACEHOLDER) >= 0);
  if (first < 0) return { fixed: template, rest: '' };
  return { fixed: parts.slice(0, first).join('/') || '/', rest: parts.slice(first).join('/') };
}
