// Preloaded into the processes of `npm test`, which spend much of their CPU on finding and compiling the same modules.
// It does what NODE_COMPILE_CACHE does from Node 22 on, and remembers where each `require` leads. It has no effect on a
// file that the recording runs did not load. The other test projects run without it.
const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');
const v8 = require('node:v8');
const vm = require('node:vm');
const { isMainThread } = require('node:worker_threads');

const CACHE_FILE = `${__dirname}/compile-cache.bin`;
const isRecording = process.env.RECORD_COMPILE_CACHE === '1';

function install() {
  const { resolved, compiled } = fs.existsSync(CACHE_FILE)
    ? v8.deserialize(fs.readFileSync(CACHE_FILE))
    : { resolved: new Map(), compiled: new Map() };
  const scripts = new Map();
  const [resolve, load] = [Module._resolveFilename, Module._extensions['.js']];

  Module._resolveFilename = (request, parent, isMain, options) => {
    const key = parent?.filename && !options?.paths && `${parent.path}\0${request}`;
    const file = resolved.get(key) ?? resolve.call(Module, request, parent, isMain, options);
    if (key && isRecording) resolved.set(key, file);
    return file;
  };

  Module._extensions['.js'] = (module, file) => {
    if (!isRecording && !compiled.has(file)) return load(module, file);
    // Cached code loses its link to Node's `import()`, so it gets that from a stub which Node compiles as the same file.
    const [ownRequire, ownImport] = module._compile('return [require, (specifier) => import(specifier)]', file);
    const source = fs
      .readFileSync(file, 'utf8')
      .replace(/^#!/, '//')
      .replace(/(?<=[ (=>,])import\(/g, 'IMPORT(');
    const wrapped = `(function (exports, require, module, __filename, __dirname, IMPORT) {${source}\n})`;
    const script = new vm.Script(wrapped, { filename: file, cachedData: compiled.get(file) });
    scripts.set(file, script);
    const { exports } = module;
    script.runInThisContext().call(exports, exports, ownRequire, module, file, path.dirname(file), ownImport);
  };

  if (!isRecording) return;
  // V8 rejects code that was cached under other flags, and the agent changes some once it has loaded.
  v8.setFlagsFromString = () => {};
  // At the exit, the cache also gets the functions that were compiled on their first call.
  process.on('exit', () => {
    for (const [file, script] of scripts) compiled.set(file, script.createCachedData());
    fs.writeFileSync(CACHE_FILE, v8.serialize({ resolved, compiled }));
  });
}

if (isMainThread) install();
