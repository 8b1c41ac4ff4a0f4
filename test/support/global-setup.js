import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { PROJECT } from './child.js';
import { Cluster, isRoot } from './cluster.js';

export default async function setup({ provide }) {
  const cluster = await Cluster.create();
  const copy = fs.mkdtempSync(path.join(os.tmpdir(), 'pathlock-copy-'));
  if (isRoot) {
    const files = ['package.json', 'dist', 'node_modules/@napi-rs', 'node_modules/yaml'];
    execFileSync('cp', ['-r', '--parents', ...files, copy], { cwd: PROJECT });
    fs.copyFileSync(process.execPath, path.join(copy, 'node'));
    execFileSync('chmod', ['-R', 'a+rX', copy]);
  }
  provide('adminUrl', cluster.adminUrl());
  provide('publicCopy', copy);
  return async () => {
    await cluster.destroy();
    fs.rmSync(copy, { recursive: true });
  };
}
