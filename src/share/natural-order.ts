import { mtimeOfSignature } from './file-stat.js';

/** A text that sorts as people expect of the name: in any letter case, and with 2 before 10. */
export function naturalKey(name: string): string {
  // A slash sorts first, so that the files of one folder stay together. A number is led by its length.
  return name
    .normalize('NFC')
    .toLowerCase()
    .replaceAll('/', '\x01')
    .replace(/0*(\d+)/g, (_, digits: string) => `0${String(digits.length).padStart(3, '0')}${digits}`);
}

/** The same for a file's age and then its name. `signature` is the file's, as the history has it. */
export function oldestFirstKey(path: string, signature: string): string {
  const mtimeMs = Math.max(mtimeOfSignature(signature), 0);
  return `${String(mtimeMs).padStart(17, '0')}${naturalKey(path)}`;
}
