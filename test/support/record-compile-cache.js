import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { CLI } from './child.js';

const CONFIG = `rules:
  - { name: run, watch: share/in, ready: { stableFor: 0 }, run: [cat, '{path}'], output: 'share/out/{name}', onSuccess: delete }
  - { name: merge, watch: share/out, ready: { stableFor: 0 }, mergeInto: share/ledger, onSuccess: { moveTo: share/done } }`;

/** Fills the cache of compile-cache.cjs in a folder that all users can read. Gives the NODE_OPTIONS that use it. */
export function recordCompileCache(folder, databaseUrl) {
  const NODE_OPTIONS = `--require "${folder}/compile-cache.cjs"`;
  fs.copyFileSync(`${import.meta.dirname}/compile-cache.cjs`, `${folder}/compile-cache.cjs`);
  fs.mkdirSync(`${folder}/share/in`, { recursive: true });
  fs.writeFileSync(`${folder}/share/in/file`, 'line\n');
  fs.writeFileSync(`${folder}/config.yaml`, CONFIG);
  fs.mkdirSync(`${folder}/share/out`);
  const env = {
    PATH: process.env.PATH,
    PATHLOCK_DATABASE_URL: databaseUrl,
    PATHLOCK_CONFIG: 'config.yaml',
    RECORD_COMPILE_CACHE: '1',
    NODE_OPTIONS,
  };
  for (const command of ['init share', 'lock share/job true', 'agent --once'])
    execFileSync(process.execPath, [CLI, ...command.split(' ')], { cwd: folder, env, stdio: 'pipe' });
  for (const ending of ['cjs', 'bin']) fs.chmodSync(`${folder}/compile-cache.${ending}`, 0o644);
  return NODE_OPTIONS;
}
