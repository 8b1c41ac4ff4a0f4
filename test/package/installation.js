import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import { PROJECT } from '../support/child.js';

const run = (cwd, program, ...args) => execFileSync(program, args, { cwd, encoding: 'utf8', stdio: 'pipe' });

/** A project of its own, outside the checkout, that depends on pathlock from a tarball or from git. */
export function install(source, ...more) {
  const folder = fs.realpathSync(fs.mkdtempSync(`${os.tmpdir()}/pathlock-installed-`));
  fs.chmodSync(folder, 0o755);
  fs.writeFileSync(`${folder}/package.json`, '{ "type": "module", "private": true }');
  // Packing a copy keeps its build from replacing the one that other tests are running.
  const copy = `${folder}/source`;
  fs.mkdirSync(copy);
  run(
    PROJECT,
    'sh',
    '-c',
    'git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$0"',
    copy,
  );
  let spec = `git+file://${copy}`;
  if (source === 'git') {
    run(
      copy,
      'sh',
      '-c',
      'git init -q . && git add . && git -c user.name=test -c user.email=test@example.com commit -qm test',
    );
  } else {
    fs.symlinkSync(`${PROJECT}/node_modules`, `${copy}/node_modules`);
    spec = `${folder}/${run(copy, 'npm', 'pack', '--silent', '--pack-destination', folder).trim()}`;
  }
  run(
    folder,
    'npm',
    'install',
    '--prefer-offline',
    '--no-audit',
    '--no-fund',
    ...(source === 'git' ? ['--allow-git=all'] : []),
    spec,
    ...more,
  );
  fs.rmSync(copy, { recursive: true });
  return folder;
}
