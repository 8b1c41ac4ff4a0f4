import { describe, expect } from 'vitest';
import { Proxy } from '../support/proxy.js';
import { test } from '../support/world.js';

describe('a lost lock names its cause', () => {
  async function holding(world) {
    const proxy = await Proxy.to(world.url);
    world.defer(() => proxy.close());
    const env = { PATHLOCK_DATABASE_URL: proxy.url, PATHLOCK_LEASE: '4s' };
    const holder = world.start(['lock', 'f', 'sh', '-c', 'echo held; exec sleep 60'], { env });
    await holder.prints('held');
    return { holder, proxy };
  }

  test('a database that is silent', async ({ world }) => {
    const { holder, proxy } = await holding(world);
    proxy.silence();
    const { status, stderr } = await holder.done;
    expect([status, stderr]).toEqual([76, expect.stringMatching(/cannot reach the database .* has not answered/)]);
    expect(stderr).not.toMatch(/stall|PATHLOCK_LEASE/);
  });

  test('a process that was frozen', async ({ world }) => {
    const { holder } = await holding(world);
    void holder.kill('SIGSTOP');
    await (await world.open()).lock('f');
    void holder.kill('SIGCONT');
    const { status, stderr } = await holder.done;
    expect([status, stderr]).toEqual([76, expect.stringMatching(/this process was stalled for \d/)]);
    expect(stderr).not.toContain('cannot reach');
  });

  test('a session that an administrator has ended', async ({ world }) => {
    const { holder } = await holding(world);
    await world.terminateHolders();
    expect((await holder.done).stderr).toContain('administrator command');
  });
});

describe('during an outage, each change that waits for one file keeps its own timeout', () => {
  test.for([
    ['first', (patient, others) => [patient(), others()]],
    ['last', (patient, others) => [others(), patient()].reverse()],
  ])('with the patient one %s', async ([, start], { world }) => {
    const proxy = await Proxy.to(world.url);
    world.defer(() => proxy.close());
    const share = await world.open({ database: proxy.url, lease: 2000 });
    const [port, lock] = [proxy.targetPort, await share.lock('other')];
    proxy.targetPort = 1;
    await world.terminateHolders();
    if (!lock.signal.aborted) await new Promise((resolve) => lock.signal.addEventListener('abort', resolve));

    const append = (line, timeout) => share.append('log', line, { timeout }).catch(({ code }) => code);
    const [patient, others] = start(
      () => append('patient\n', 50_000),
      () => Promise.all([append('plain\n'), append('hasty\n', 100)]),
    );
    expect(await others).toEqual(['DATABASE_UNREACHABLE', 'DATABASE_UNREACHABLE']);
    proxy.targetPort = port;
    expect([await patient, world.read('log')]).toEqual([undefined, 'patient\n']);
  });
});

test('a database that is read-only by default is refused, and that is not overridden', async ({ world }) => {
  await world.sql(`alter database ${new URL(world.url).pathname.slice(1)} set default_transaction_read_only = on`);
  for (const command of [
    ['lock', 'f', 'true'],
    ['queue', 'push', 'jobs', 'x'],
  ])
    expect(await world.cli(command), command[0]).toMatchObject({
      status: 78,
      stderr: expect.stringContaining('read-only'),
    });
});
