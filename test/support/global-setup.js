import fs from 'node:fs';
import os from 'node:os';
import { Cluster, MEMORY_FOLDER } from './cluster.js';
import { publicCopy } from './installed.js';
import { recordCompileCache } from './record-compile-cache.js';
import { createTemplate } from './template.js';

export default async function setup({ name, provide }) {
  const cluster = await Cluster.create({}, MEMORY_FOLDER);
  const folder = fs.mkdtempSync(`${os.tmpdir()}/pathlock-copy-`);
  const copy = publicCopy(folder);
  const tearDown = () => cluster.destroy().finally(copy.remove);
  try {
    provide('adminUrl', cluster.adminUrl());
    provide('template', await createTemplate(cluster.adminUrl()));
    provide('publicCli', copy.argv);
    provide('nodeOptions', name === 'main' ? recordCompileCache(folder, await cluster.createDatabase()) : '');
  } catch (error) {
    await tearDown();
    throw error;
  }
  return tearDown;
}
