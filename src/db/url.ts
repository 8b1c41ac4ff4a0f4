import { PathlockError } from '../support/errors.js';
import { checked, type Settings, splitSetting } from './settings.js';

// As in libpq, the user and password end at the first @ that comes before any slash, and a # is an ordinary character.
const URL_PARTS = /^postgres(?:ql)?:\/\/(?:([^:/@]*)(?::([^/@]*))?@)?([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/is;
const HOST_AND_PORT = /^(?:\[(.+)\]|([^:@]*))(?::(\d*))?$/;

/** No message here quotes a value: it may hold a password. */
export function parseUrl(url: string, from: string): Settings {
  const [, user, password, places, dbname, query] = URL_PARTS.exec(url) ?? [];
  const servers = places?.split(',').map((place) => HOST_AND_PORT.exec(place));
  if (!servers?.every((server) => server !== null)) throw malformed(from);
  // A password with a slash in it would spill into the database's name, which messages show.
  if (dbname?.includes('@') && (user === undefined ? places!.includes(':') : password !== undefined)) {
    throw malformed(
      from,
      "It has an @ in the database's name, or a / in the password. Write the first as %40, and the second as %2F.",
    );
  }
  const host = servers.map((server) => server[1] ?? server[2]).join();
  const port = servers.map((server) => server[3]).join();
  const parts = Object.entries({ user, password, host, port, dbname }).filter(([, value]) => value);
  const parameters = (query ? query.replace(/&$/, '').split('&') : []).map(splitSetting);
  const settings = [...parts, ...parameters].map(([keyword, value]): [string, string] => {
    const [name, text] = [decode(keyword, from), decode(value!, from)];
    return name === 'ssl' && text === 'true' ? ['sslmode', 'require'] : [name, text];
  });
  return checked(settings, () => from);
}

function decode(text: string, from: string): string {
  try {
    if (!text.includes('%00')) return decodeURIComponent(text);
  } catch {
    // A stray % is reported below.
  }
  throw malformed(from);
}

function malformed(
  from: string,
  hint = 'Write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any @ / or % in the password percent-encoded. A service is postgres://?service=NAME.',
): PathlockError {
  return new PathlockError('BAD_CONFIG', `the database in ${from} is not a valid PostgreSQL URL`, { hint });
}
