import fs from 'node:fs';
import path from 'node:path';
import { closeQuietly } from '../support/close-quietly.js';
import { fileError, ignoring, MISSING } from '../support/errno.js';
import { PathlockError } from '../support/errors.js';

export const MARKER_FOLDER = '.pathlock';
export const MARKER_FILE = `${MARKER_FOLDER}/share.json`;
export const FORMAT = 2;
const MAX_MARKER_BYTES = 8192;
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

export interface Marker {
  id: string;
  databaseId: string;
  format: 1 | 2;
  /** Earlier releases are shut out already, but one may not have noticed yet. */
  isUpgrading?: boolean;
}

/** An earlier release would evict a committed record. */
export const commitsRecords = ({ format, isUpgrading }: Marker): boolean => format >= 2 && !isUpgrading;

/** A share as this host mounts it. `root` has no symlinks in it. */
export interface ShareRoot extends Marker {
  root: string;
}

export function formatMarker({ id, databaseId, format, isUpgrading }: Marker): string {
  return `${JSON.stringify({ format, shareId: id, databaseId, upgrading: isUpgrading || undefined }, undefined, 2)}\n`;
}

/** Only a regular file counts. Anyone who can write in a folder could put a FIFO there, which would block a reader. */
export function hasMarker(folder: string): boolean {
  const file = `${folder}/${MARKER_FILE}`;
  return (
    ignoring([...MISSING, 'EACCES', 'ELOOP'], () => fs.statSync(file, { throwIfNoEntry: false })?.isFile()) ?? false
  );
}

/** `location` is another way to reach `folder`. */
export function readMarker(folder: string, location = folder): Marker | undefined {
  const file = path.join(folder, MARKER_FILE);
  let bytes: Buffer | undefined;
  try {
    bytes = ignoring([...MISSING, 'ELOOP', 'ENXIO'], () => readSmallFile(`${location}/${MARKER_FILE}`));
  } catch (error) {
    throw fileError('NOT_A_SHARE', 'read', file, error);
  }
  return bytes && parseMarker(new TextDecoder().decode(bytes), file);
}

function readSmallFile(file: string): Buffer | undefined {
  const descriptor = fs.openSync(file, fs.constants.O_RDONLY | fs.constants.O_NONBLOCK | fs.constants.O_NOCTTY);
  try {
    if (!fs.fstatSync(descriptor).isFile()) return undefined;
    const buffer = Buffer.alloc(MAX_MARKER_BYTES);
    return buffer.subarray(0, fs.readSync(descriptor, buffer));
  } finally {
    closeQuietly(descriptor);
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
  if ((format === 1 || format === 2) && isId(id) && isId(databaseId))
    return { id, databaseId, format, isUpgrading: upgrading === true };
  throw new PathlockError('NOT_A_SHARE', `the share's marker ${file} is damaged`, {
    hint: 'Restore it from a backup. Failing that, stop pathlock on all hosts, delete it and run pathlock init.',
    path: file,
  });
}
