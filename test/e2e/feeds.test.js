import { expect } from 'vitest';
import { test } from '../support/world.js';

test('a new target whose name ends in .tsv is separated by tabs', async ({ world }) => {
  world.write('in/a.csv', 'id,item\n1,"anvil, large"\n');
  await world.settled(world.config({ mergeInto: 'all.tsv', format: 'csv', onSuccess: 'delete' }));
  expect(world.read('all.tsv')).toBe('id\titem\n1\tanvil, large\n');
});

test("a header in `initial` gives a new table its columns and separator, and refuses a file's title", async ({
  world,
}) => {
  const config = world.config({
    mergeInto: 'all.csv',
    format: 'csv',
    initial: 'Item;ID',
    onSuccess: 'delete',
    onFailure: { moveTo: 'failed' },
  });
  world.write('in/titled.csv', 'Orders,March\nid,item\n2,bolt\n');
  await world.once(config);
  expect(world.list('failed')).toEqual(['titled.csv', 'titled.csv.error']);

  world.write('in/a.csv', 'id,item\n1,anvil\n');
  await world.once(config);
  expect(world.read('all.csv')).toBe('Item;ID\nanvil;1\n');
});

test('$${NAME} in a path is the text ${NAME}, even if the variable is set', async ({ world }) => {
  const config = world.config({ watch: '$${NAS}', mergeInto: '$${NAS}.log', onSuccess: 'delete' });
  world.write('${NAS}/a.txt', 'found\n');
  expect(await world.once(config, { env: { NAS: 'elsewhere' } })).toMatchObject({ status: 0 });
  expect(world.read('${NAS}.log')).toBe('found\n');
});
