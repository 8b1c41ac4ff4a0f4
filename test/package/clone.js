import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { expect } from 'vitest';
import { PROJECT } from '../support/child.js';

/** Makes a folder with what a fresh clone would have, and any changes that are not committed yet. */
export function cloneInto(folder) {
  fs.mkdirSync(folder);
  const copy = 'git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$0"';
  execFileSync('sh', ['-c', copy, folder], { cwd: PROJECT });
  return folder;
}

/** Runs a script with this user's npm settings and cache, except that `npm install -g` installs into `prefix`. */
export async function runWithNpm(world, script, { cwd, prefix }) {
  const env = {
    ...process.env,
    npm_config_prefix: prefix,
    npm_config_prefer_offline: 'true',
    npm_config_audit: 'false',
  };
  const { status, stderr } = await world.spawn(['sh', '-ec', script], { cwd, env }).done;
  expect(status, stderr).toBe(0);
}
