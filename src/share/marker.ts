import fs from 'node:fs';
import path from 'node:path';
import { fileError, ignoring, MISSING } from '../support/errno.js';
import { PathlockError } from '../support/errors.js';

export const MARKER_FOLDER = '.pathlock';
export const MARKER_FILE = `${MARKER_FOLDER}/share.json`;
const FORMAT = 1;
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

export interface Marker {
  id: string;
  databaseId: string;
}

/** A share as this host mounts it. `root` has no symlinks in it. */
export interface ShareRoot extends Marker {
  root: string;
}

export function formatMarker({ id, databaseId }: Marker): string {
  return `${JSON.stringify({ format: FORMAT, shareId: id, databaseId }, undefined, 2)}\n`;
}

export function readMarker(folder: string): Marker | undefined {
  const file = path.join(folder, MARKER_FILE);
  let bytes: Buffer | undefined;
  try {
    bytes = ignoring(MISSING, () => fs.readFileSync(file));
  } catch (error) {
    throw fileError('NOT_A_SHARE', 'read', file, error);
  }
  return bytes && parseMarker(new TextDecoder().decode(bytes), file);
}

function parseMarker(text: string, file: string): Marker {
  let fields: Record<string, unknown> = {};
  try {
    fields = { ...(JSON.parse(text) as object) };
  } catch {
    // Reported below, like any other damage.
  }
  const { format, shareId: id, databaseId } = fields;
  if (typeof format === 'number' && format > FORMAT) {
    throw new PathlockError('NOT_A_SHARE', `${file} was written by a later pathlock`, {
      hint: 'Upgrade pathlock on this host.',
      path: file,
    });
  }
  const isId = (value: unknown): value is string => typeof value === 'string' && UUID.test(value);
  if (format === FORMAT && isId(id) && isId(databaseId)) return { id, databaseId };
  throw new PathlockError('NOT_A_SHARE', `the share's marker ${file} is damaged`, {
    hint: 'Restore it from a backup. Failing that, stop pathlock on all hosts, delete it and run pathlock init.',
    path: file,
  });
}
