// Follows the project's Dockerfile with no container engine. Each stage is a folder, and the host is its base image.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import picomatch from 'picomatch';
import { PROJECT } from '../support/child.js';

const linesOf = (file) =>
  fs
    .readFileSync(`${PROJECT}/${file}`, 'utf8')
    .split('\n')
    .filter((line) => line && !line.startsWith('#'));

const INSTRUCTIONS = linesOf('Dockerfile').map((line) => /^(\w+) (.*)/.exec(line).slice(1));
const valueOf = (wanted) => INSTRUCTIONS.findLast(([name]) => name === wanted)[1];

/** How the image starts. */
export const IMAGE = {
  user: valueOf('USER'),
  path: /^PATH=(.*)/.exec(valueOf('ENV'))[1],
  argv: [...JSON.parse(valueOf('ENTRYPOINT')), ...JSON.parse(valueOf('CMD'))],
};

/** Runs the build steps below `folder`, and gives the root of the last stage. */
export function buildImage(folder) {
  const context = `${folder}/context`;
  copyContext(context);
  let root, workdir;
  for (const [name, value] of INSTRUCTIONS) {
    if (name === 'FROM') root = workdir = `${folder}/${/ AS (\w+)/.exec(value)?.[1] ?? 'image'}`;
    else if (name === 'WORKDIR') fs.mkdirSync((workdir = root + value), { recursive: true });
    else if (name === 'RUN') run(value, workdir);
    else if (name === 'COPY') {
      const [, stage, paths] = /^(?:--from=(\w+) )?(.*)/.exec(value);
      const sources = paths.split(' ');
      const target = sources.pop();
      const to = path.join(target.startsWith('/') ? root : workdir, target);
      for (const source of sources) copy(path.join(stage ? `${folder}/${stage}` : context, source), to);
    } else if (!['ENV', 'USER', 'ENTRYPOINT', 'CMD'].includes(name)) throw new Error(`cannot follow ${name}`);
  }
  return root;
}

function copyContext(context) {
  const isIgnored = picomatch(linesOf('.dockerignore'), { dot: true });
  for (const name of fs.readdirSync(PROJECT))
    if (!isIgnored(name)) fs.cpSync(`${PROJECT}/${name}`, `${context}/${name}`, { recursive: true });
}

/** As in COPY, a file goes into the target folder, and of a folder its content does. */
function copy(from, to) {
  const target = fs.statSync(from).isFile() ? path.join(to, path.basename(from)) : to;
  fs.cpSync(from, target, { recursive: true, verbatimSymlinks: true });
}

function run(script, cwd) {
  const env = { ...process.env, npm_config_prefer_offline: 'true' };
  execFileSync('sh', ['-c', `umask 022; ${script}`], { cwd, env, stdio: 'pipe' });
}
