import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { PROJECT } from './child.js';

const COMMITS = {
  // Marker 1, key 1, staging layout 1 and schema 1.
  '0.1.0': '16dfe84',
  // Marker 2, staging layout 2 and schema 5.
  '0.2.0': 'bf2b0cd',
};

/** Builds a release from the git history, once, and gives the path of its CLI. */
export function buildRelease(version) {
  const folder = `${PROJECT}/node_modules/.cache/pathlock-${COMMITS[version]}`;
  if (!fs.existsSync(`${folder}/dist/bin/THIRD-PARTY-LICENSES.txt`)) {
    fs.rmSync(folder, { recursive: true, force: true });
    fs.mkdirSync(folder, { recursive: true });
    const archive = execFileSync('git', ['archive', COMMITS[version]], { cwd: PROJECT, maxBuffer: 1 << 26 });
    execFileSync('tar', ['-x'], { cwd: folder, input: archive });
    // It is built with today's packages, which lack the types of any that have been dropped since.
    const config = `${folder}/tsconfig.json`;
    fs.writeFileSync(config, fs.readFileSync(config, 'utf8').replace('"strict"', '"noCheck": true, "strict"'));
    execFileSync(process.execPath, ['scripts/build.js'], { cwd: folder });
  }
  return `${folder}/dist/bin/pathlock.cjs`;
}
