import fs from 'node:fs';
import { gunzipSync } from 'node:zlib';
import { expect } from 'vitest';
import { testExamples } from '../support/manual.js';

testExamples('docs/recipes.md#before-you-start', async ({ world, reader, next }) => {
  reader.startFromNothing();
  await reader.sh(`${next('sh')} echo works | pathlock write nas/f`);
  expect(world.read('f')).toBe('works\n');
});

testExamples('docs/recipes.md#change-a-shared-json-file', async ({ reader, next }) => {
  expect(JSON.parse(await reader.sh(next('sh')))).toEqual({ api: '2.4' });
});

testExamples('docs/recipes.md#append-to-a-shared-log', async ({ world, reader, next }) => {
  reader.program('my-service', 'echo started; echo stopped');
  await reader.sh(next('sh'));
  expect(world.read('events.log')).toBe('backup finished\nstarted\nstopped\n');
});

testExamples('docs/recipes.md#publish-a-generated-file', async ({ world, reader, next }) => {
  const publish = next('sh');
  reader.program('make-report', 'echo whole');
  await reader.sh(publish);
  reader.program('make-report', 'echo half; exit 1');
  await reader.sh(`! ${publish}`);
  expect(world.read('report.html')).toBe('whole\n');
});

testExamples('docs/recipes.md#run-a-cron-job-on-one-host-of-many', async ({ reader, next }) => {
  reader.program('make-report', 'echo ran');
  expect((await reader.cronOnThreeHosts(next('crontab'))).join('')).toBe('ran\n');
});

testExamples('docs/recipes.md#replace-flock', async ({ world, reader, next }) => {
  reader.program('make-report', 'echo ran');
  const [withoutWaiting, waiting] = next('sh').split('\n');
  const lock = await (await world.open()).lock('report.lock');
  expect(await reader.sh(`set +e; ${withoutWaiting}\necho $?`), 'while the lock is held').toBe('1\n');
  const waiter = reader.sh(waiting);
  await world.waiters(1);
  await lock.release();
  expect(await waiter).toBe('ran\n');
});

testExamples('docs/recipes.md#import-uploads-from-a-hot-folder', async ({ world, reader, next }) => {
  const importer = 'basename "$1" >> orders';
  reader.program('import-orders', importer);
  reader.save('import.yaml', next('yaml'));
  await reader.sh(next('sh'));
  expect(world.list('imported')).toEqual(['monday.csv']);

  reader.program('import-orders', 'echo the shop is closed >&2; exit 1');
  world.write('uploads/tuesday.csv', 'id,item\n2,bolt\n');
  await reader.sh('! pathlock agent --config import.yaml --once');
  expect(world.read('failed/tuesday.csv.error')).toContain('the shop is closed');

  reader.program('import-orders', importer);
  expect(await reader.sh(next('sh')), 'what `why` says').toContain('the shop is closed');
  expect(world.list('failed')).toEqual([]);
  expect(world.lines('../orders')).toEqual(['monday.csv', 'tuesday.csv']);
});

testExamples('docs/recipes.md#convert-files', async ({ world, reader, next }) => {
  reader.save('convert.yaml', next('yaml'));
  await reader.sh(next('sh'));
  expect(String(gunzipSync(fs.readFileSync(world.path('compressed/scan.txt.gz'))))).toBe('page 1\n');
  expect(world.list('raw')).toEqual(['scan.txt']);
});

testExamples('docs/recipes.md#collect-csv-files-into-one-table', async ({ world, reader, next }) => {
  reader.save('collect.yaml', next('yaml'));
  await reader.sh(next('sh'));
  const [header, ...rows] = world.lines('sales.csv');
  expect(header).toBe('id,item');
  expect(rows.sort()).toEqual(['1,anvil', '2,bolt']);
});

testExamples('docs/recipes.md#handle-files-in-order', async ({ world, reader, next }) => {
  reader.save('statements.yaml', next('yaml'));
  await reader.sh(next('sh'));
  expect(world.read('books.log')).toBe('day 1\nday 2\nday 10\n');
});

testExamples('docs/recipes.md#share-out-work-with-a-queue', async ({ world, reader, next }) => {
  reader.program('make-thumbnail', 'touch "nas/small-$1"');
  await reader.sh(next('sh'));
  expect(world.list()).toEqual(['small-a.png', 'small-b.png', 'small-c.png']);
});

testExamples(['docs/recipes.md#from-node', 'docs/recipes.md#from-python'], async ({ reader, next }) => {
  const printed = await Promise.all([reader.js(next('js')), reader.python(next('python'))]);
  expect(printed.sort()).toEqual(['invoice 1\n', 'invoice 2\n']);
});
