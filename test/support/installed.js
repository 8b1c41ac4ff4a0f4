import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { PROJECT } from './child.js';

/** Puts a copy of the CLI in a folder, where every user can run it, wherever the checkout and Node are. */
export function publicCopy(folder) {
  execFileSync(
    'cp',
    [
      '-r',
      '--parents',
      'package.json',
      'dist/bin',
      'dist/files/fs/system.cjs',
      'node_modules/@napi-rs',
      'node_modules/yaml',
      folder,
    ],
    { cwd: PROJECT },
  );
  const node = process.execPath.startsWith('/usr/') ? process.execPath : `${folder}/node`;
  if (node !== process.execPath) fs.copyFileSync(process.execPath, node);
  execFileSync('chmod', ['-R', 'a+rX', folder]);
  return { argv: [node, `${folder}/dist/bin/pathlock.cjs`], remove: () => fs.rmSync(folder, { recursive: true }) };
}
