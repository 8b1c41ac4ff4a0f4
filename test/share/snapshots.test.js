import fs from 'node:fs';
import { expect } from 'vitest';
import { test } from '../support/world.js';

/** Copies the share, marker and all, to a place that is relative to it. */
function takeSnapshot(world, place) {
  fs.cpSync(world.root, `${world.top}/copy`, { recursive: true });
  world.mkdir(`${place}/..`);
  fs.renameSync(`${world.top}/copy`, world.path(place));
}

test.for(['.snapshot/daily.0', '.zfs/snapshot/monday', '~snapshot/1', '../.snapshot/daily.0/share'])(
  'a file is read from the snapshot %s, and the share goes on',
  async (place, { world }) => {
    const share = await world.open();
    world.write('d/f', 'then');
    takeSnapshot(world, place);
    await share.write('d/f', 'now');
    expect(await world.cli(['read', `${place}/d/f`])).toMatchObject({ status: 0, stdout: 'then' });
    expect(await world.cli(['read', 'd/f'])).toMatchObject({ status: 0, stdout: 'now' });
    expect(await world.sql('select root from pathlock.share_folders')).toEqual([{ root: world.root }]);
  },
);

test('an open share reads its own snapshot', async ({ world }) => {
  world.write('f', 'then');
  takeSnapshot(world, '.snapshot/daily.0');
  expect(await (await world.open()).read('.snapshot/daily.0/f')).toBe('then');
});

test('a new share is made above the snapshots of an old one', async ({ world }) => {
  takeSnapshot(world, 'd/.snapshot/daily.0');
  fs.rmSync(world.path('.pathlock'), { recursive: true });
  expect(await world.cli(['init', '.'])).toMatchObject({ status: 0, stderr: '' });
});

test("a crashed job's attempt is not looked for in a snapshot", async ({ world }) => {
  const config = world.config({ mergeInto: 'books/ledger', onSuccess: 'delete' });
  world.write('books/ledger', 'first\n');
  world.write('in/a', 'order\n');
  await world.once(config, { faults: [{ call: 'rename', path: 'committed$', then: 'kill' }] });
  takeSnapshot(world, '.snapshot/daily.0');
  const snapshot = world.list('.snapshot');
  fs.rmSync(world.path('books'), { recursive: true });
  await world.once(config);
  expect(snapshot.join()).toContain('books/.pathlock-stage/');
  expect(world.list('.snapshot')).toEqual(snapshot);
});

test("a delivered folder's snapshots are not among its files", async ({ world }) => {
  const config = world.config({ unit: 'folder', run: world.recorder('ran'), onSuccess: 'keep' });
  world.write('in/drop/data', 'x');
  await world.settled(config);
  world.write('in/drop/.snapshot/hourly.0/data', 'x');
  await world.settled(config);
  expect(world.runs()).toEqual(['ran']);
});
