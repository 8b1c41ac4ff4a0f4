import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { PROJECT } from './child.js';

/** The commit of marker 1, key 1, staging layout 1 and schema 1. */
const COMMIT = '16dfe84';

/** Builds the first release from the git history, once, and gives the path of its CLI. */
export function buildFirstRelease() {
  const folder = `${PROJECT}/node_modules/.cache/pathlock-${COMMIT}`;
  if (!fs.existsSync(`${folder}/dist/bin/THIRD-PARTY-LICENSES.txt`)) {
    fs.rmSync(folder, { recursive: true, force: true });
    fs.mkdirSync(folder, { recursive: true });
    const archive = execFileSync('git', ['archive', COMMIT], { cwd: PROJECT, maxBuffer: 1 << 26 });
    execFileSync('tar', ['-x'], { cwd: folder, input: archive });
    execFileSync(process.execPath, ['scripts/build.js'], { cwd: folder });
  }
  return `${folder}/dist/bin/pathlock.cjs`;
}
