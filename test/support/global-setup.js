import fs from 'node:fs';
import os from 'node:os';
import { Cluster } from './cluster.js';
import { publicCopy } from './installed.js';

export default async function setup({ provide }) {
  const cluster = await Cluster.create();
  const copy = publicCopy(fs.mkdtempSync(`${os.tmpdir()}/pathlock-copy-`));
  provide('adminUrl', cluster.adminUrl());
  provide('publicCli', copy.argv);
  return () => cluster.destroy().finally(copy.remove);
}
