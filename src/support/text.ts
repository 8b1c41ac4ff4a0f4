/** Text that is safe on a terminal or in a log line: control and direction characters become escapes. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Like `printable`, for text whose line breaks are its own. */
export function printableLines(text: string): string {
  return text.split('\n').map(printable).join('\n');
}

/** Text that PostgreSQL can store. */
export function storable(text: string, mostCharacters: number): string {
  return text.slice(0, mostCharacters).replaceAll('\0', '\ufffd');
}

export function plural(count: number, noun: string): string {
  return `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;
}

/** Decodes UTF-8, keeps a BOM, and throws on anything else. */
export function decodeUtf8(bytes: Uint8Array): string {
  return (strictUtf8 ??= new TextDecoder('utf-8', { fatal: true, ignoreBOM: true })).decode(bytes);
}

let strictUtf8: InstanceType<typeof TextDecoder> | undefined;
