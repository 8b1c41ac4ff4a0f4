import fs from 'node:fs';
import { describe, expect } from 'vitest';
import { CLI } from '../support/child.js';
import { test } from '../support/world.js';

test('read gives an ETag on which a write depends', async ({ world }) => {
  const read = () => world.cli(['read', 'f', '--etag-to', '../etag']);
  const write = async (input, ...flags) => (await world.cli(['write', ...flags, 'f'], { input })).status;
  expect([await write('one', '--if-absent'), await write('two', '--if-absent')]).toEqual([0, 1]);
  expect(await read()).toEqual({ status: 0, stdout: 'one', stderr: '' });
  const etag = world.read('../etag');
  expect([await write('three', '--if-match', etag), await write('four', '--if-match', etag)]).toEqual([0, 1]);
  expect([await write('', '--allow-empty', '--if-match', etag), world.read('f')]).toEqual([1, 'three']);
  expect((await world.cli(['read', '../outside', '--etag-to', '../etag'])).status).toBe(78);
  expect(world.read('../etag'), 'no ETag outlasts a read that failed').toBe('');
  fs.rmSync(world.path('f'));
  expect((await read()).status).toBe(66);
  expect(await write('five', '--if-match', world.read('../etag')), 'after a read that failed').toBe(64);
});

test('update --print prints what it has committed, and nothing else', async ({ world }) => {
  const update = (script) => world.cli(['update', '--print', '--initial', '0', 'n', '--', 'sh', '-c', script]);
  expect((await update('echo $(($(cat) + 1))')).stdout).toBe('1\n');
  expect(await update('echo half; exit 3')).toMatchObject({ status: 3, stdout: '' });
  await update('head -c 9000000 /dev/zero').then(({ stdout }) => expect(stdout).toBe(world.read('n')));
});

describe('edit', () => {
  const edit = (world, EDITOR, ...flags) =>
    world.cli(['edit', 'f.json', ...flags], { env: { EDITOR, TMPDIR: world.top } });
  const copies = (world) => fs.readdirSync(world.top).filter((name) => name.startsWith('pathlock-edit-'));

  test('commits the copy, or creates the file, and leaves nothing behind', async ({ world }) => {
    expect((await edit(world, 'true')).stderr).toContain('unchanged');
    expect(world.list()).toEqual([]);
    await edit(world, `echo '{"a": 1}' >`);
    expect((await edit(world, 'sed -i s/1/2/', '--check', 'jq empty')).status).toBe(0);
    expect([world.read('f.json'), copies(world)]).toEqual(['{"a": 2}\n', []]);
  });

  test.for([
    ['someone else has changed the file', 'echo theirs > f.json; echo mine >', [], 'theirs\n', 'mine\n'],
    ['the check fails', 'echo mine >', ['--check', 'jq empty'], 'old', 'mine\n'],
    ['the editor fails', 'echo mine > "$1"; exit 1', [], 'old', 'mine\n'],
    ['the copy is empty', 'truncate -s 0', [], 'old', ''],
    ['the share has gone', 'rm -r .pathlock; echo mine >', [], 'old', 'mine\n'],
  ])("keeps the person's work if %s", async ([, editor, flags, left, work], { world }) => {
    world.write('f.json', 'old');
    const { status, stderr } = await edit(world, editor, ...flags);
    expect(status).not.toBe(0);
    expect([world.read('f.json'), world.read(/kept in (.*)/.exec(stderr)[1])]).toEqual([left, work]);
  });

  test('on a terminal, offers to mend what fails the check', async ({ world }) => {
    world.write('f.json', '[[1');
    const argv = [process.execPath, CLI, 'edit', 'f.json', '--check', 'jq empty'];
    const terminal = world.spawn(['python3', '-c', 'import pty, sys; pty.spawn(sys.argv[1:])', ...argv], {
      env: { EDITOR: 'printf ] >>' },
    });
    await terminal.prints('Edit it again');
    terminal.process.stdin.write('\n');
    await terminal.done;
    expect(world.read('f.json')).toBe('[[1]]');
  });
});
