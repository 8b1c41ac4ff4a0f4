import fs from 'node:fs';
import path from 'node:path';

// This code runs from dist/support/ in the library and from dist/bin/ in the bundles: one level down in both.

/** The path of a program that the build puts beside the CLI. */
export function bundledProgram(name: 'watch-thread' | 'json-thread' | 'reaper' | 'descriptor-reaper'): string {
  return path.join(import.meta.dirname, '../bin', `${name}.cjs`);
}

/** The path of a file that is published with the package. */
export function packagedFile(
  name: 'package.json' | 'docs/openapi.yaml' | 'dist/page/main.js' | 'dist/page/style.css',
): string {
  return path.join(import.meta.dirname, '../..', name);
}

let version: string | undefined;

/** Read once, since an upgrade replaces the file under a running agent. */
export function packageVersion(): string {
  const manifest = packagedFile('package.json');
  return (version ??= (JSON.parse(fs.readFileSync(manifest, 'utf8')) as { version: string }).version);
}
