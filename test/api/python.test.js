import fs from 'node:fs';
import { expect } from 'vitest';
import { connect } from '../support/api.js';
import { CLI, isAlive, PROJECT } from '../support/child.js';
import { range, test, until } from '../support/world.js';

async function printed(child) {
  const { status, stdout, stderr } = await child.done;
  expect([status, stderr]).toEqual([0, '']);
  return stdout.trim().split('\n');
}

const on = ({ socket }) => ({ env: { PATHLOCK_SOCKET: socket } });
const sockets = (world) => fs.readdirSync(world.top).filter((name) => name.endsWith('.sock'));

test('each call works, through a server of its own that ends with it', async ({ world }) => {
  world.write('s.json', '\ufeff{\n    "price": 1.50,\n    "id": 12345678901234567890\n}\n');
  const program = `
    import io, pathlib
    print(share.update("n", lambda text: str(int(text or 0) + 1)), share.update("n", lambda text: None))
    print(share.update_json("s.json", lambda state: {**state, "rate": 2.0})["id"])
    share.write(pathlib.Path("é ?#"), io.BytesIO(b"\\xff"))
    share.append("é ?#", "+")
    output = io.BytesIO()
    print(share.read_into("é ?#", output), output.getvalue(), share.read("absent"))
    share.move("n", "m")
    print(share.update_all(["m", "o"], lambda texts: [REMOVE, texts[0]]), share.read_all(["m", "o"]))
    print(share.remove("o"), share.remove("o"))
    for call in [lambda: share.read("é ?#"), lambda: share.write("no/folder", ""), lambda: share.update("n", lambda _: 1 / 0),
                 lambda: share.update_json("s.json", lambda state: state.clear()), lambda: share.update("n", lambda _: share.write("n", ""))]:
        try:
            call()
        except Exception as error:
            print(getattr(error, "code", type(error).__name__))
    share.close()`;
  expect(await printed(world.python(program))).toEqual([
    '1 1',
    '12345678901234567890',
    "True b'\\xff+' None",
    "[None, '1'] [None, '1']",
    'True False',
    ...['INVALID_CONTENT', 'CANNOT_OPEN', 'ZeroDivisionError', 'INVALID_ARGUMENT', 'NESTED_LOCK'],
  ]);
  expect(world.read('s.json')).toBe(
    '\ufeff{\n    "price": 1.50,\n    "id": 12345678901234567890,\n    "rate": 2.0\n}\n',
  );
  expect([world.list(), sockets(world)]).toEqual([['s.json', 'é ?#'], []]);
});

test('no mistaken argument changes a file, and each is a PathlockError', async ({ world }) => {
  for (const [name, content] of Object.entries({ f: 'precious', 'j.json': '{"a": 1}' })) world.write(name, content);
  const mistakes = {
    INVALID_ARGUMENT: [
      ...['None', '7', '["a", "b"]', '{"a": 1}', 'pathlib.Path("f")', 'REMOVE', '"\\udc80"', 'iter(["text"])']
        .concat(
          'io.StringIO("é")',
          'io.StringIO()',
          'open(os.devnull)',
          'filled(0)',
          'filled(-2)',
          'closed',
          'failing(ValueError)',
        )
        .flatMap((data) => [`share.write("f", ${data})`, `share.append("f", ${data})`]),
      'share.write(None, "x")',
      'share.write("", "x")',
      'share.move("f", None)',
      'share.update("f", "text")',
      'share.update("f", lambda text: b"bytes")',
      'share.update("f", lambda text: REMOVE)',
      'share.update_bytes("f", lambda content: 3)',
      'share.update_json("j.json", lambda state: {"a": {1}})',
      'share.update_json("j.json", lambda state: {"a": float("nan")})',
      'share.update_json("j.json", lambda state: state.pop("a"))',
      'share.update_json("j.json", lambda state: state.setdefault("list", []))',
      'share.update_all("f", lambda texts: ["x"])',
      'share.update_all(["f"], lambda texts: "x")',
      'share.update_all(["f"], lambda texts: [])',
      'share.update_all(["f"], lambda texts: [False])',
      'share.update_all(["f"], lambda texts: texts.__setitem__(0, "x"))',
      'share.read_into("f", io.StringIO())',
      'share.read_into("f", None)',
      'share.queue(None)',
      'share.queue("q").push(object())',
      'share.write("f", "x", timeout="soon")',
    ],
    WRITE_FAILED: [
      'share.write("f", "")',
      'share.write("f", "", allow_empty="no")',
      'share.write("f", io.BytesIO())',
      'share.update("f", lambda text: "")',
      'share.update_bytes("f", lambda content: b"")',
      'share.update_all(["f"], lambda texts: [""])',
    ],
    CANNOT_OPEN: [
      'share.write("f", failing(ConnectionResetError))',
      'share.write("f", failing(EOFError))',
      'share.move("f", "new/")',
    ],
  };
  const calls = Object.values(mistakes).flat();
  const program = `
    import io, pathlib
    def filled(offset):
        buffer = io.BytesIO(b"content")
        buffer.seek(offset, os.SEEK_END)
        return buffer
    def failing(kind):
        yield b"the first part"
        raise kind()
    closed = io.BytesIO(b"x")
    closed.close()
    for call in json.loads(input()):
        try:
            eval(call)
            print("accepted", call)
        except PathlockError as error:
            print(error.code, call)`;
  expect(await printed(world.python(program, { input: JSON.stringify(calls) }))).toEqual(
    Object.entries(mistakes).flatMap(([code, list]) => list.map((call) => `${code} ${call}`)),
  );
  expect([world.read('f'), world.read('j.json')]).toEqual(['precious', '{"a": 1}']);
});

test('a file is emptied or removed only on purpose, and None leaves it alone', async ({ world }) => {
  for (const name of 'abcde') world.write(name, 'old');
  const program = `
    share.write("new", "")
    share.write("new", b"")
    share.write("a", "", allow_empty=True)
    share.update("b", lambda text: "", allow_empty=True)
    print(share.update_all(["c", "d", "e", "absent"], lambda texts: ["", None, REMOVE, None], allow_empty=True))
    print(share.update_all(["d"], lambda texts: None))`;
  expect(await printed(world.python(program))).toEqual(["['', 'old', None, None]", "['old']"]);
  expect(['new', ...'abcde', 'absent'].map((name) => world.read(name))).toEqual([
    '',
    '',
    '',
    '',
    'old',
    undefined,
    undefined,
  ]);
});

test('its own server ends when it is killed, and is replaced when that is', async ({ world }) => {
  const client = world.python(`
    share._server.process.kill()
    share._server.process.wait()
    os.unlink(share._server.path)
    share.write("f", "x")
    print("server", share._server.process.pid)
    input()`);
  const [, pid] = await client.prints(/server (\d+)\n/);
  await client.kill();
  await until('the server has gone', () => !isAlive(pid));
  expect([world.read('f'), sockets(world)]).toEqual(['x', []]);
});

test('a server that cannot start, or is not there, is explained', async ({ world }) => {
  expect((await world.python('', { env: { PATHLOCK_SOCKET: `${world.top}/none` } }).done).stderr).toContain(
    'cannot reach the server',
  );
  fs.rmSync(world.path('.pathlock'), { recursive: true });
  expect((await world.python('').done).stderr).toMatch(/PathlockError: .* is not in a share.*pathlock init/);
});

test('threads and forked processes lose no update, and each function runs in its own thread', async ({ world }) => {
  const program = `
    from concurrent.futures import ThreadPoolExecutor
    def count(index):
        caller = threading.get_ident()
        def change(text):
            assert threading.get_ident() == caller
            if index % 10 == 0:
                raise KeyError(index)
            return str(int(text or 0) + 1)
        try:
            return int(share.update("n", change))
        except KeyError as error:
            assert error.args == (index,)
    busy = ThreadPoolExecutor(8)
    early = busy.map(count, range(200))
    is_child = os.fork() == 0
    left = [n for n in ThreadPoolExecutor(8).map(count, range(200)) if n]
    assert len(set(left)) == 180
    if is_child:
        os._exit(0)
    list(early)
    assert os.wait()[1] == 0`;
  const server = await world.serve();
  await Promise.all([printed(world.python(program, on(server))), printed(world.python(program))]);
  expect(world.read('n')).toBe(String(6 * 180));
});

test("a killed client's lock is free although its forked child lives on", async ({ world }) => {
  const program = `
    with share.lock("f"):
        if os.fork() == 0:
            print("forked", os.getpid())
        threading.Event().wait()`;
  const client = world.python(program, on(await world.serve({ env: { PATHLOCK_LEASE: '1h' } })));
  const [, child] = await client.prints(/forked (\d+)\n/);
  world.defer(() => process.kill(Number(child), 'SIGKILL'));
  await client.kill();
  await (await world.open()).lock('f');
});

test('a lock lasts for longer than a lease, covers its own writes, and is lost by a client that freezes', async ({
  world,
}) => {
  const server = await world.serve({ env: { PATHLOCK_LEASE: '2s' } });
  const program = `
    try:
        with share.lock("f") as lock:
            print("held")
            input()
            share.write("f", "under the lock")
            print("written", lock.lost)
            input()
            print("woken", lock.lost)
            share.write("f", "late")
    except PathlockError as error:
        print(error.code)`;
  const holder = world.python(program, on(server));
  await holder.prints('held');
  // By the time that a later lock has lapsed, the first has needed renewing.
  await connect(world).lock('g');
  const share = await world.open();
  await share.lock('g');
  holder.process.stdin.write('\n');
  await holder.prints('written');
  holder.kill('SIGSTOP');
  await share.write('f', 'successor');
  holder.kill('SIGCONT');
  holder.process.stdin.write('\n');
  expect(await printed(holder)).toEqual(['held', 'written False', 'woken True', 'LOCK_LOST']);
  expect(world.read('f')).toBe('successor');
});

test('a lock passes to a child process and to another server, and is known to be lost when its server is', async ({
  world,
}) => {
  const program = `
    import subprocess
    other = Share(share.root)
    try:
        with share.lock("f") as lock:
            subprocess.run(["${CLI}", "write", "f"], input=b"child", env={**os.environ, **lock.env}, check=True)
            other.append("f", ", other")
            share._server.process.kill()
            share._server.process.wait()
            print(lock.lost)
    except PathlockError as error:
        print(error.code)`;
  expect(await printed(world.python(program))).toEqual(['True', 'LOCK_LOST']);
  expect(world.read('f')).toBe('child, other');
});

test('an update that freezes past its lease runs again on fresh content', async ({ world }) => {
  world.write('f', 'old');
  const program = `
    def change(text):
        if text == "old":
            os.kill(os.getpid(), 19)
        return text + "+"
    print(share.update("f", change))`;
  const client = world.python(program, on(await world.serve({ env: { PATHLOCK_LEASE: '2s' } })));
  await client.stopped();
  await (await world.open()).write('f', 'successor');
  client.kill('SIGCONT');
  expect(await printed(client)).toEqual(['successor+']);
});

test('queues, names and slots need no share', async ({ world }) => {
  const program = `
    with Client() as client:
        queue = client.queue("mail")
        print([queue.push({"n": 2 ** 70}, dedup_key="k") is None for _ in range(2)])
        try:
            with queue.take(backoff=0):
                raise ValueError("not now")
        except ValueError:
            pass
        with queue.take() as job:
            print(job.attempt, job.message)
        print(queue.take(timeout=0), queue.stats()["done"])
        with client.lock_name("gpu", slots=2) as lock:
            print(lock.slot)
            def second():
                with client.lock_name("gpu", slots=2, timeout=0) as other:
                    print(other.slot)
            thread = threading.Thread(target=second)
            thread.start()
            thread.join()`;
  expect(await printed(world.python(program))).toEqual([
    '[False, True]',
    "2 {'n': 1180591620717411303424}",
    'None 1',
    ...range(2).map(String),
  ]);
});

test('it installs with pip from its folder', async ({ world }) => {
  fs.cpSync(`${PROJECT}/clients/python`, `${world.top}/source`, { recursive: true });
  const pip = '/usr/bin/python3 -m pip install -q --no-index --no-build-isolation --target site ./source';
  const script = `${pip} && cd site && python3 -c 'import pathlock; print(pathlock.Share("../share").update("f", lambda _: "installed"))'`;
  const { stdout, stderr } = await world.spawn(['sh', '-c', script], { cwd: world.top, ...on(await world.serve()) })
    .done;
  expect(stdout, stderr).toBe('installed\n');
});
