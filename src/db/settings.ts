import fs from 'node:fs';
import { homedir } from 'node:os';
import { variable } from '../config/environment.js';
import { fileError, ignoring } from '../support/errno.js';
import { PathlockError } from '../support/errors.js';

// Connection settings as libpq takes them: from the URL, then from a service file, then from the environment.

interface Keyword {
  variable?: string;
  /** The values that pathlock can honour, and how to name them. Without this, any value is taken. */
  allowed?: [pattern: RegExp, description: string];
}

const oneOf = (...words: string[]): NonNullable<Keyword['allowed']> => [
  new RegExp(`^(${words.join('|')})$`),
  words.join(', '),
];
const NUMBER: NonNullable<Keyword['allowed']> = [/^\d+$/, 'a whole number'];
/** A whole URL in the place of a name would be echoed by the server or the resolver, password and all. */
const NAME: NonNullable<Keyword['allowed']> = [/^(?!.*(:\/\/|password=))/is, 'a name, not a whole URL'];
const TLS_VERSION = oneOf('TLSv1', 'TLSv1.1', 'TLSv1.2', 'TLSv1.3');

const HONOURED = {
  host: { variable: 'PGHOST', allowed: NAME },
  hostaddr: { variable: 'PGHOSTADDR', allowed: [/^[\da-f.:,]*$/i, 'an IP address'] },
  port: { variable: 'PGPORT', allowed: [/^[\d,]*$/, 'a port number'] },
  dbname: { variable: 'PGDATABASE', allowed: NAME },
  user: { variable: 'PGUSER', allowed: NAME },
  password: {},
  passfile: { variable: 'PGPASSFILE' },
  service: { variable: 'PGSERVICE', allowed: NAME },
  options: { variable: 'PGOPTIONS' },
  application_name: { variable: 'PGAPPNAME', allowed: NAME },
  fallback_application_name: { allowed: NAME },
  client_encoding: { variable: 'PGCLIENTENCODING', allowed: [/^(utf-?8|unicode|auto)$/i, 'UTF8'] },
  connect_timeout: { variable: 'PGCONNECT_TIMEOUT', allowed: NUMBER },
  keepalives: { allowed: NUMBER },
  keepalives_idle: { allowed: NUMBER },
  target_session_attrs: { variable: 'PGTARGETSESSIONATTRS', allowed: oneOf('any', 'read-write', 'primary') },
  load_balance_hosts: { variable: 'PGLOADBALANCEHOSTS', allowed: oneOf('disable') },
  channel_binding: { variable: 'PGCHANNELBINDING', allowed: oneOf('disable', 'prefer', 'require') },
  gssencmode: { variable: 'PGGSSENCMODE', allowed: oneOf('disable', 'prefer') },
  sslmode: {
    variable: 'PGSSLMODE',
    allowed: oneOf('disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full', 'no-verify'),
  },
  sslrootcert: { variable: 'PGSSLROOTCERT' },
  sslcert: { variable: 'PGSSLCERT' },
  sslkey: { variable: 'PGSSLKEY' },
  sslpassword: {},
  sslcrl: { variable: 'PGSSLCRL' },
  sslsni: { variable: 'PGSSLSNI', allowed: oneOf('0', '1') },
  sslcompression: { variable: 'PGSSLCOMPRESSION', allowed: oneOf('0') },
  sslcertmode: { variable: 'PGSSLCERTMODE', allowed: oneOf('allow') },
  sslnegotiation: { variable: 'PGSSLNEGOTIATION', allowed: oneOf('postgres') },
  ssl_min_protocol_version: { variable: 'PGSSLMINPROTOCOLVERSION', allowed: TLS_VERSION },
  ssl_max_protocol_version: { variable: 'PGSSLMAXPROTOCOLVERSION', allowed: TLS_VERSION },
} satisfies Record<string, Keyword>;

/** The variables of libpq's other settings. */
const REFUSED_VARIABLES = [
  ...['PGREQUIREAUTH', 'PGREQUIREPEER', 'PGREQUIRESSL', 'PGSSLCRLDIR'],
  ...['PGKRBSRVNAME', 'PGGSSLIB', 'PGGSSDELEGATION', 'PGMINPROTOCOLVERSION', 'PGMAXPROTOCOLVERSION'],
];

export type Settings = Partial<Record<keyof typeof HONOURED, string | undefined>>;

/** Fills in what a URL leaves open. A setting that is given as empty takes its default, whatever a later source says. */
export function withEnvironment(given: Settings): Settings {
  const refused = REFUSED_VARIABLES.find(variable);
  if (refused) throw unsupported(`${refused} is set, and pathlock cannot honour it`, 'Unset it.');
  const service = given.service ?? variablesFor(['service']).service;
  const settings = { ...(service && readService(service)), ...given };
  const open = (Object.keys(HONOURED) as (keyof Settings)[]).filter((keyword) => settings[keyword] === undefined);
  // A password is not trimmed.
  const merged = { password: process.env.PGPASSWORD, ...variablesFor(open), ...settings };
  const all: Settings = Object.fromEntries(Object.entries(merged).filter(([, value]) => value));
  // Whoever names a certificate in the URL, or asks for the system's, must not end up on a connection that does without.
  if (all.sslrootcert === 'system' || given.sslrootcert || given.sslcert || given.sslkey) all.sslmode ??= 'verify-full';
  if (all.sslrootcert === 'system' && ['disable', 'allow', 'no-verify', 'verify-ca'].includes(all.sslmode!))
    throw unsupported(`sslrootcert=system does not go with sslmode=${all.sslmode}`, 'Use verify-full.');
  return all;
}

function variablesFor(keywords: (keyof Settings)[]): Settings {
  const nameOf = (keyword: string): string => (HONOURED as Record<string, Keyword>)[keyword]?.variable ?? '';
  const set = keywords.filter((keyword) => variable(nameOf(keyword)));
  return checked(
    set.map((keyword) => [keyword, variable(nameOf(keyword))!]),
    nameOf,
  );
}

function readService(name: string): Settings {
  const named = variable('PGSERVICEFILE');
  if (named && !fs.existsSync(named)) throw unsupported(`there is no file ${named}`, 'Correct PGSERVICEFILE.');
  const own = named ?? `${homedir()}/.pg_service.conf`;
  for (const file of [own, `${variable('PGSYSCONFDIR') ?? '/etc/postgresql-common'}/pg_service.conf`]) {
    const lines = (readIfThere(file)?.toString() ?? '').split('\n').map((line) => line.trim());
    const start = lines.findIndex((line) => line.startsWith(`[${name}]`));
    if (start < 0) continue;
    const rest = lines.slice(start + 1);
    const end = rest.findIndex((line) => line.startsWith('['));
    const section = rest.slice(0, end < 0 ? undefined : end).filter((line) => line && !line.startsWith('#'));
    // Of two lines with one keyword, the first counts.
    const settings = checked([...new Map(section.map(splitSetting).reverse())], () => file);
    if (settings.service === undefined) return settings;
    throw unsupported(`the service ${name} in ${file} names another service`, 'Copy its settings there instead.');
  }
  throw unsupported(`there is no service ${name} in ${own}`, 'Correct the name, or set PGSERVICEFILE.');
}

export function readIfThere(file: string): Buffer | undefined {
  try {
    return ignoring(['ENOENT', 'ENOTDIR'], () => fs.readFileSync(file));
  } catch (error) {
    throw fileError('BAD_CONFIG', 'read', file, error);
  }
}

/** Text with no `=` in it may be part of a password, and so gets no keyword. */
export function splitSetting(text: string): [keyword: string, value: string] {
  const cut = text.indexOf('=');
  return cut < 0 ? ['', text] : [text.slice(0, cut).trim(), text.slice(cut + 1).trim()];
}

/** Of two pairs with one keyword, the last counts. */
export function checked(pairs: [keyword: string, value: string][], sourceOf: (keyword: string) => string): Settings {
  for (const [keyword, value] of pairs) {
    if (!Object.hasOwn(HONOURED, keyword)) {
      const what = /^[a-z_]+$/.test(keyword) ? `the setting ${keyword}` : 'a setting that is not KEYWORD=VALUE';
      throw unsupported(`${sourceOf(keyword)} has ${what}, which pathlock cannot honour`, 'Take it out.');
    }
    const { allowed } = (HONOURED as Record<string, Keyword>)[keyword]!;
    if (allowed && !allowed[0].test(value))
      throw unsupported(`pathlock cannot honour the ${keyword} in ${sourceOf(keyword)}`, `It takes ${allowed[1]}.`);
  }
  return Object.fromEntries(pairs);
}

function unsupported(message: string, hint: string): PathlockError {
  return new PathlockError('BAD_CONFIG', message, { hint });
}
