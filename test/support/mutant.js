import fs from 'node:fs';
import { PROJECT } from './child.js';

/** Each takes one mechanism out of the built code, by making its functions return at once. */
const MUTATIONS = {
  fence: [/function evictAll\(.*?\)\{/s, '$& return [];'],
  refresh: [/(refreshFile:?|forgetAbsences|function forceLookup)\([\w,\s]*\)(=>)?\{/g, '$& return;'],
  tombstones: [/function haveWritersEnded\(.*?\)\{/s, '$& return true;'],
  backups: [/function restoreHidden\(.*?\)\{/s, '$& return false;'],
  'committed appends': [/function isCommitted\(.*?\)\{/s, '$& return false;'],
  'committed plans': [/function findPlan\(.*?\)\{/s, '$& return undefined;'],
  'eviction by a lock': [/function prepareLocked\(.*?\)\{/s, '$& return { kind: "ready" };'],
};

/** A copy of the build without one mechanism, for controls. Gives the path of its library. */
export function buildMutant(folder, mechanism) {
  for (const name of ['dist', 'package.json'])
    fs.cpSync(`${PROJECT}/${name}`, `${folder}/${name}`, { recursive: true });
  fs.symlinkSync(`${PROJECT}/node_modules`, `${folder}/node_modules`);
  const file = `${folder}/dist/bin/files-thread.cjs`;
  const intact = fs.readFileSync(file, 'utf8');
  const broken = intact.replace(...MUTATIONS[mechanism]);
  if (broken === intact) throw new Error(`the ${mechanism} is no longer where this looks for it`);
  fs.writeFileSync(file, broken);
  return `${folder}/dist/index.js`;
}
