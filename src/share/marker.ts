import { constants } from 'node:fs';
import path from 'node:path';
import { ignore } from '../support/async.js';
import { allowing, fileError, MISSING } from '../support/errno.js';
import { PathlockError } from '../support/errors.js';
import type { PathCalls } from './paths.js';

export const MARKER_FOLDER = '.pathlock';
export const MARKER_FILE = `${MARKER_FOLDER}/share.json`;
export const FORMAT = 3;
const MAX_MARKER_BYTES = 8192;
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

export interface Marker {
  id: string;
  databaseId: string;
  format: number;
  /** Earlier releases are shut out already, but one may not have noticed yet. */
  isUpgrading?: boolean;
}

/** The format that every host which may still write in the share is known to understand. */
export const settledFormat = ({ format, isUpgrading }: Marker): number => (isUpgrading ? format - 1 : format);

/** Release 0.1.0 would evict an append that has been committed, so this release does not work beside it. */
export function refuseFirstFormat(share: ShareRoot): void {
  if (settledFormat(share) > 1) return;
  const [state, first] = share.isUpgrading
    ? ['is being upgraded from share format 1', 'Wait until that has ended. If it was interrupted,']
    : ['has share format 1, which is that of release 0.1.0', 'Upgrade pathlock on every host, and then'];
  const hint = `${first} run: pathlock upgrade ${share.root}`;
  throw new PathlockError('NOT_A_SHARE', `${share.root} ${state}`, { hint, path: share.root });
}

/** A share as this host mounts it. `root` has no symlinks in it. */
export interface ShareRoot extends Marker {
  root: string;
}

export function formatMarker({ id, databaseId, format, isUpgrading }: Marker): string {
  return `${JSON.stringify({ format, shareId: id, databaseId, upgrading: isUpgrading || undefined }, undefined, 2)}\n`;
}

/** Only a regular file counts. Anyone who can write in a folder could put a FIFO there, which would block a reader. */
export async function hasMarker(fs: PathCalls, folder: string): Promise<boolean> {
  return (await allowing([...MISSING, 'EACCES', 'ELOOP'], fs.stat(`${folder}/${MARKER_FILE}`)))?.isFile() ?? false;
}

/** `location` is another way to reach `folder`. */
export async function readMarker(fs: PathCalls, folder: string, location = folder): Promise<Marker | undefined> {
  const file = path.join(folder, MARKER_FILE);
  const reading = allowing([...MISSING, 'ELOOP', 'ENXIO'], readSmallFile(fs, `${location}/${MARKER_FILE}`));
  const bytes = await reading.catch((error: unknown) => Promise.reject(fileError('NOT_A_SHARE', 'read', file, error)));
  return bytes && parseMarker(new TextDecoder().decode(bytes), file);
}

async function readSmallFile(fs: PathCalls, file: string): Promise<Buffer | undefined> {
  const descriptor = await fs.open(file, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOCTTY);
  try {
    if (!(await fs.fstat(descriptor)).isFile()) return undefined;
    const buffer = Buffer.alloc(MAX_MARKER_BYTES);
    return buffer.subarray(0, await fs.read(descriptor, buffer, 0));
  } finally {
    await fs.close(descriptor).catch(ignore);
  }
}

function parseMarker(text: string, file: string): Marker {
  let fields: Record<string, unknown> = {};
  try {
    fields = { ...(JSON.parse(text) as object) };
  } catch {
    // Reported below, like any other damage.
  }
  const { format, shareId: id, databaseId, upgrading } = fields;
  if (typeof format === 'number' && format > FORMAT) {
    throw new PathlockError('NOT_A_SHARE', `${file} was written by a later pathlock`, {
      hint: 'Upgrade pathlock on this host.',
      path: file,
    });
  }
  const isId = (value: unknown): value is string => typeof value === 'string' && UUID.test(value);
  if ((format === 1 || format === 2 || format === 3) && isId(id) && isId(databaseId))
    return { id, databaseId, format, isUpgrading: upgrading === true };
  throw new PathlockError('NOT_A_SHARE', `the share's marker ${file} is damaged`, {
    hint: 'Restore it from a backup. Failing that, stop pathlock on all hosts, delete it and run pathlock init.',
    path: file,
  });
}
