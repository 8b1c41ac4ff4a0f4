import { createRequire } from 'node:module';

/** The path of a program that the build puts beside the CLI. */
export function bundledProgram(name: 'files-thread' | 'watch-thread' | 'reaper'): string {
  return createRequire(import.meta.url).resolve(`#bin/${name}.cjs`);
}

export function packageVersion(): string {
  return (createRequire(import.meta.url)('pathlock/package.json') as { version: string }).version;
}
