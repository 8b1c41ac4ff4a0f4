import { inject } from 'vitest';

/** The command line of a copy of the CLI that every user can run, wherever the checkout and Node are. */
export function installedCopy() {
  const folder = inject('publicCopy');
  return [`${folder}/node`, `${folder}/dist/bin/pathlock.cjs`];
}
