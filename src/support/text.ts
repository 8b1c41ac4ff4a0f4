/** Text that is safe on a terminal or in a log line: control and direction characters become escapes. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/**
 * A database's URL or settings can be pasted where a path or a name belongs, and messages quote those. Resolving the
 * URL as a path has left it one slash, and its user and password may have any character in them.
 */
export function hidePasswords(text: string): string {
  // Every log line and listed failure comes through here, and few have anything to hide.
  if (!/@|password/i.test(text)) return text;
  return text
    .replace(/(postgres(?:ql)?:\/+[^\s:/]{0,200}:)(?!PASSWORD@).{0,500}@/gi, '$1...@')
    .replace(/(:\/+[^\s:@/]{0,200}:)(?!PASSWORD@)[^\s/]{1,500}@/g, '$1...@')
    .replace(/(?<![\w.%+-])([\w.%+-]{1,200}:)(?!PASSWORD@)[^\s/@]{1,500}@(?=[\w.-]+[:/])/g, '$1...@')
    .replace(/(\b(?:pg|ssl)?password ?= ?)('[^'\n]{0,500}'|[^\s&]+)/gi, '$1...');
}

/** A replacer for `JSON.stringify`. */
export function withoutPasswords(_: string, value: unknown): unknown {
  return typeof value === 'string' ? hidePasswords(value) : value;
}

/** Like `printable`, for text whose line breaks are its own. */
export function printableLines(text: string): string {
  return text.split('\n').map(printable).join('\n');
}

/** Text that PostgreSQL can store. */
export function storable(text: string, maxCharacters: number): string {
  return text.slice(0, maxCharacters).replaceAll('\0', '\ufffd');
}

export function plural(count: number, noun: string): string {
  return `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;
}

/** Decodes UTF-8, keeps a BOM, and throws on anything else. */
export function decodeUtf8(bytes: Uint8Array): string {
  return (strictUtf8 ??= new TextDecoder('utf-8', { fatal: true, ignoreBOM: true })).decode(bytes);
}

let strictUtf8: InstanceType<typeof TextDecoder> | undefined;

/** One word of a command line that a person can paste into a shell. */
export function shellWord(word: string): string {
  return /^[\w@%+=:,./{}-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}
