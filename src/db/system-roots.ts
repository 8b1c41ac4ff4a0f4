import fs from 'node:fs';
import { variable } from '../config/environment.js';
import { ignoring } from '../support/errno.js';
import { PathlockError } from '../support/errors.js';

// `sslrootcert=system` means OpenSSL's default store. Node 20 has a list of its own, and no call that reads that store.

/** Where Debian, Red Hat, SUSE and Alpine keep the store's file. */
const USUAL_FILES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/cert.pem',
  '/etc/ssl/ca-bundle.pem',
  '/etc/ssl/cert.pem',
];
const USUAL_FOLDER = '/etc/ssl/certs';
/** In a folder, OpenSSL trusts only the files that are named after the hash of their subject. */
const HASHED_NAME = /^[0-9a-f]{8}\.\d+$/;
const CERTIFICATE = /-----BEGIN [A-Z ]*CERTIFICATE-----[^-]+-----END [A-Z ]*CERTIFICATE-----/g;
const UNREADABLE = ['ENOENT', 'ENOTDIR', 'EISDIR', 'EACCES'];

export function systemRoots(): string[] {
  const file = variable('SSL_CERT_FILE') ?? USUAL_FILES.find((usual) => fs.existsSync(usual));
  const hashed = (variable('SSL_CERT_DIR') ?? USUAL_FOLDER).split(':').flatMap((folder) => {
    const names = ignoring(UNREADABLE, () => fs.readdirSync(folder)) ?? [];
    return names.filter((name) => HASHED_NAME.test(name)).map((name) => `${folder}/${name}`);
  });
  const roots = [file ?? [], hashed]
    .flat()
    .flatMap((each) => ignoring(UNREADABLE, () => fs.readFileSync(each).toString().match(CERTIFICATE)) ?? []);
  if (roots.length > 0) return [...new Set(roots)];
  throw new PathlockError('BAD_CONFIG', "sslrootcert=system finds no certificate in the system's store", {
    hint: 'Install the package ca-certificates, or correct SSL_CERT_FILE and SSL_CERT_DIR.',
  });
}
