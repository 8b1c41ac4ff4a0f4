// Builds dist/: the library as plain modules with their types, and the CLI and its helper programs as bundles,
// because a command in a shell loop pays for every file that it loads. The page and the man page are made here too.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { createRequire } from 'node:module';
import { build } from 'esbuild';

process.chdir(new URL('..', import.meta.url).pathname);
const manifest = JSON.parse(fs.readFileSync('package.json'));

/** What every command needs at once. The other dependencies are loaded from node_modules, on demand. */
const inlined = ['commander', 'parse-duration', 'pg', 'which'];

fs.rmSync('dist', { recursive: true, force: true });
execFileSync(process.execPath, [createRequire(import.meta.url).resolve('typescript/bin/tsc')], { stdio: 'inherit' });

const options = {
  outdir: 'dist/bin',
  outExtension: { '.js': '.cjs' },
  bundle: true,
  platform: 'node',
  target: 'node20.19',
  metafile: true,
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 160,
  external: [
    ...Object.keys({ ...manifest.dependencies, ...manifest.optionalDependencies }).filter(
      (name) => !inlined.includes(name),
    ),
    'pg-native',
  ],
  define: {
    'import.meta.dirname': '__dirname',
    // Without a `navigator`, pg loads all of `fetch` to find out whether it runs on Cloudflare.
    navigator: '{ "userAgent": "Node.js" }',
  },
};
/** The library and the commands make their filesystem calls through one module, where tests can put their faults. */
const sharedFs = {
  name: 'shared Fs',
  setup: (bundler) =>
    bundler.onResolve({ filter: /\/system\.cjs$/ }, () => ({ path: '../files/fs/system.cjs', external: true })),
};
const { metafile } = await build({
  ...options,
  plugins: [sharedFs],
  entryPoints: {
    pathlock: 'src/cli/launcher.ts',
    cli: 'src/cli/main.ts',
    reaper: 'src/support/command/reaper.ts',
    'descriptor-reaper': 'src/cli/lock/descriptor-reaper.ts',
    'json-thread': 'src/api/json/thread.ts',
    'watch-thread': 'src/watch/thread.ts',
  },
});
const onlyLock = {
  name: 'only lock',
  setup: (bundler) =>
    bundler.onResolve({ filter: /^\.\/commands\// }, ({ path }) =>
      path.endsWith('/lock.js') ? undefined : { external: true },
    ),
};
await build({ ...options, entryPoints: { 'cli-lock': 'src/cli/main.ts' }, plugins: [sharedFs, onlyLock] });

const page = await build({
  entryPoints: ['src/ui/page/main.tsx', 'src/ui/page/style.css'],
  outdir: 'dist/page',
  bundle: true,
  minify: true,
  metafile: true,
  target: 'es2022',
});

const [{ buildProgram }, { manPage }] = await Promise.all([
  import('../dist/cli/program.js'),
  import('../dist/cli/man-page.js'),
]);
fs.writeFileSync('dist/pathlock.1', manPage(buildProgram()));

const bin = 'dist/bin/pathlock.cjs';
const shellLines = fs.readFileSync('src/cli/launcher.sh', 'utf8').match(/^[^#\n].*/gm);
fs.writeFileSync(bin, `#!/bin/sh\n${shellLines.map((line) => `':' //; ${line}\n`).join('')}${fs.readFileSync(bin)}`);
fs.chmodSync(bin, 0o755);

const bundled = new Set(
  Object.keys({ ...metafile.inputs, ...page.metafile.inputs }).flatMap(
    (file) => /.*node_modules\/[^/]+/.exec(file) ?? [],
  ),
);
const notices = [...bundled].sort().map((folder) => {
  const { name, version, license } = JSON.parse(fs.readFileSync(`${folder}/package.json`));
  const file = fs.readdirSync(folder).find((entry) => /^licen[cs]e/i.test(entry));
  return `${name} ${version} (${license})\n\n${file ? fs.readFileSync(`${folder}/${file}`) : ''}`;
});
fs.writeFileSync('dist/bin/THIRD-PARTY-LICENSES.txt', notices.join('\n\n'));
