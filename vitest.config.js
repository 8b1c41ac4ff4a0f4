import { defineConfig } from 'vitest/config';

const project = (name, test) => ({
  test: {
    name,
    globalSetup: 'test/support/global-setup.js',
    // The build is tested as Node loads it.
    server: { deps: { external: [/\/dist\//] } },
    // Much of a test's time goes to waiting for other processes.
    maxWorkers: 3,
    testTimeout: 60_000,
    hookTimeout: 60_000,
    ...test,
  },
});

const quick = {
  maxWorkers: 5,
  // A worker goes on to the next file, so a test has to undo what it changes in its own process.
  isolate: false,
  // Projects that differ in their number of workers have to run one after the other.
  sequence: { groupOrder: 1 },
};

export default defineConfig({
  test: {
    projects: [
      project('main', { include: ['test/**/*.test.js'], exclude: ['test/{e2e,ui,faults,package}/**'], ...quick }),
      project('e2e', { include: ['test/{e2e,ui}/*.test.js'] }),
      project('faults', { include: ['test/faults/*.test.js'], testTimeout: 3_600_000, maxConcurrency: 3 }),
      project('package', { include: ['test/package/*.test.js'], testTimeout: 600_000, hookTimeout: 600_000 }),
    ],
  },
});
