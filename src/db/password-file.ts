import fs from 'node:fs';
import { homedir } from 'node:os';
import { PathlockError } from '../support/errors.js';
import { readIfThere } from './settings.js';

const ENTRY = new RegExp(
  `^${Array(5)
    .fill(String.raw`((?:\\.|[^\\:])*)`)
    .join(':')}`,
);

/** The password in the first line of libpq's password file that matches a host, port, database and user. */
export function passwordFromFile(
  wanted: [host: string, port: string, dbname: string, user: string],
  file = `${homedir()}/.pgpass`,
): string | undefined {
  const text = readIfThere(file)?.toString();
  if (text && (fs.statSync(file).mode & 0o077) !== 0) {
    throw new PathlockError('BAD_CONFIG', `the password file ${file} is open to other users`, {
      hint: 'Give it mode 600.',
      path: file,
    });
  }
  const unescape = (field: string): string => field.replace(/\\(.)/g, '$1');
  for (const line of text?.replace(/^\ufeff/, '').split(/\r?\n/) ?? []) {
    const fields = ENTRY.exec(line)?.slice(1);
    if (fields && wanted.every((value, index) => fields[index] === '*' || unescape(fields[index]!) === value))
      return unescape(fields[4]!);
  }
  return undefined;
}
