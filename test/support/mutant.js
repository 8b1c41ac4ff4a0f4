import fs from 'node:fs';
import { PROJECT } from './child.js';
import mutations from './mutations.cjs';

/** Rules about which calls the engine chooses to make, which no `Fs` can break for it. The commands keep them. */
const IN_PROTOCOL = {
  // It has no new content yet, so it writes the version that it has read.
  'writing only when alone': [
    'update.js',
    /(?=if \(names\.length !== 1)/,
    'if (names.length !== 1 && base) return await own.file.write(base.bytes);',
  ],
  'rolling only quick attempts forward': [
    'evict.js',
    /if \(id\.endsWith\(QUICK\)\)(?=\s*await backUpQuickAttempt)/,
    'if (purpose === "replace")',
  ],
};

/** A copy of the build without one mechanism, for controls. Gives the path of its library. */
export function buildMutant(folder, mechanism) {
  for (const name of ['dist', 'package.json'])
    fs.cpSync(`${PROJECT}/${name}`, `${folder}/${name}`, { recursive: true });
  fs.symlinkSync(`${PROJECT}/node_modules`, `${folder}/node_modules`);
  if (mutations.isAtFs(mechanism)) wrapSystem(folder, mechanism);
  else editProtocol(folder, mechanism);
  return `${folder}/dist/index.js`;
}

/** The copy calls the project's own `Fs`, which is where fs-faults.cjs puts the faults of a library's process. */
function wrapSystem(folder, mechanism) {
  const load = (path) => `require(${JSON.stringify(`${PROJECT}/${path}`)})`;
  const [wrap, system] = [load('test/support/mutations.cjs'), load('dist/files/fs/system.cjs')];
  const code = `module.exports = ${wrap}.pairWithout(${JSON.stringify(mechanism)}, ${system});\n`;
  fs.writeFileSync(`${folder}/dist/files/fs/system.cjs`, code);
}

function editProtocol(folder, mechanism) {
  const [name, ...edit] = IN_PROTOCOL[mechanism];
  const file = `${folder}/dist/files/protocol/${name}`;
  const intact = fs.readFileSync(file, 'utf8');
  const broken = intact.replace(...edit);
  if (broken === intact) throw new Error(`${mechanism} is no longer where this looks for it`);
  fs.writeFileSync(file, broken);
}
