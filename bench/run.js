// npm run bench [-- SUITE...]   Each comparison is interleaved within one run, on servers that the run starts itself.
import os from 'node:os';
import { Bench } from './bench.js';

const usual = ['network', 'updates', 'appends', 'locks', 'queue', 'api', 'agent', 'scan', 'cli'];
const others = ['backlog', 'feeds', 'operate', 'scale', 'wide', 'remote'];
const chosen = process.argv.length > 2 ? process.argv.slice(2) : usual;
const unknown = chosen.find((name) => ![...usual, ...others].includes(name.split(':')[0]));
if (unknown) {
  console.error(`There is no suite ${unknown}. Choose from: ${[...usual, ...others].join(' ')}`);
  process.exit(64);
}

const bench = await Bench.start();
process.on('SIGINT', () => bench.stop().finally(() => process.exit(130)));
try {
  const [{ server_version: postgres }] = await bench.sql('show server_version');
  console.log(
    `${os.availableParallelism()} cores (${os.arch()}), Node ${process.version}, PostgreSQL ${postgres}, files in ${os.tmpdir()}`,
  );
  for (const [name, only] of chosen.map((word) => word.split(':')))
    await (await import(`./suites/${name}.js`)).default(bench, only);
} finally {
  await bench.stop();
}
