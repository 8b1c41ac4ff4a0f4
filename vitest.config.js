import { defineConfig } from 'vitest/config';

const project = (name, test) => ({
  test: {
    name,
    globalSetup: 'test/support/global-setup.js',
    // The build is tested as Node loads it.
    server: { deps: { external: [/\/dist\//] } },
    testTimeout: 60_000,
    hookTimeout: 60_000,
    ...test,
  },
});

export default defineConfig({
  test: {
    // Most of a test's time goes to waiting for other processes.
    maxWorkers: 3,
    projects: [
      project('main', { include: ['test/**/*.test.js'], exclude: ['test/{faults,package}/**'] }),
      project('faults', { include: ['test/faults/*.test.js'], testTimeout: 3_600_000, maxConcurrency: 3 }),
      project('package', { include: ['test/package/*.test.js'], testTimeout: 600_000, hookTimeout: 600_000 }),
    ],
  },
});
