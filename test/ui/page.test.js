import http from 'node:http';
import { hostname } from 'node:os';
import { afterAll, beforeAll, expect } from 'vitest';
import { launchBrowser } from '../support/browser.js';
import { isAlive } from '../support/child.js';
import { fussy, mend, ONE_ATTEMPT, told, toldAsJson } from '../support/operator.js';
import { Proxy } from '../support/proxy.js';
import { test, until } from '../support/world.js';

let browser;
beforeAll(async () => void (browser = await launchBrowser()));
afterAll(() => browser.close());

async function startUi(world, options) {
  const ui = world.start(['ui'], options);
  const [url] = await ui.prints(/^http\S+(?=\n)/);
  return Object.assign(ui, { url });
}

/** Opens the page. The test fails if the page asks another host for anything, or its script throws or is refused. */
async function open(world, { view = '', width = 1200, ...options } = {}) {
  const ui = await startUi(world, options);
  const page = await browser.newPage({ viewport: { width, height: 800 } });
  const faults = [];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (message) => message.text().includes('Content Security Policy') && faults.push(message.text()));
  page.on(
    'request',
    (request) => new URL(request.url()).origin !== new URL(ui.url).origin && faults.push(request.url()),
  );
  world.defer(() => page.close());
  await page.goto(`${ui.url}#${view}`);
  const shows = async (text) => {
    await page.getByText(text).first().waitFor();
    expect(faults).toEqual([]);
  };
  const press = (name) => page.getByRole('button', { name }).first().click();
  const confirm = (name) => page.getByRole('dialog').getByRole('button', { name }).click();
  const follow = (name) => page.getByRole('link', { name }).first().click();
  return { ui, page, shows, press, confirm, follow };
}

test('a feed breaks, the page says so and shows why, and its button cures it', async ({ world }) => {
  await world.agent(
    world.config({ name: 'orders', run: fussy(world), ...ONE_ATTEMPT, onFailure: { moveTo: 'failed' } }),
  );
  const { page, shows, press, follow } = await open(world);
  await shows('Nothing is wrong');
  world.deliver('in/a.csv', 'bad header');
  await follow('rule orders has 1 failure');
  await shows('bad header');
  mend(world);
  await press(/^Retry: /);
  await shows('1 job queued again');
  await follow('Overview');
  await shows('Nothing is wrong');
  await shows('1 succeeded');
  await shows('1 failed');
  await page.getByRole('textbox').fill(world.path('in/a.csv'));
  await press('Why?');
  await shows(/Rule orders: done at/);
});

test('a hung job is cancelled by keyboard alone, and only after its confirmation', async ({ world }) => {
  world.write('in/a', 'hang');
  await world.agent(world.config({ run: fussy(world) }));
  const pid = await until('it hangs', () => Number(world.read('../hung')));
  const { page, shows } = await open(world);
  await shows('Running jobs');
  await until('the button has the focus', () =>
    page.keyboard.press('Tab').then(() => page.evaluate('document.activeElement.ariaLabel?.startsWith("Cancel job")')),
  );
  await page.keyboard.press('Enter');
  await shows('Stop the job for');
  await page.keyboard.press('Enter');
  await page.locator('dialog').waitFor({ state: 'detached' });
  expect([isAlive(pid), await world.sql('table pathlock.cancellations')]).toEqual([true, []]);
  await page.locator('[aria-disabled=true]').waitFor({ state: 'detached' });
  await page.keyboard.press('Enter');
  await shows('Stop the job for');
  for (const key of ['Tab', 'Enter']) await page.keyboard.press(key);
  await shows('has been stopped');
  expect(isAlive(pid)).toBe(false);
});

test('the buttons pause, resume, dismiss, forget, retry and delete', async ({ world }) => {
  world.write('in/a', 'bad');
  await world.once(world.config({ run: fussy(world), ...ONE_ATTEMPT }));
  await world.sql(
    `insert into pathlock.queue (queue, message, bytes, status, finished_at) select 'mail', to_json(n), 1, 'failed', now() from generate_series(1, 3) as n`,
  );
  const { shows, press, confirm, follow } = await open(world, { view: 'rules' });
  await press('Pause: rule0');
  await press('Resume: rule0');
  await shows('has been resumed');
  await follow('rule0');
  await press(/^Dismiss: /).then(() => confirm('Dismiss'));
  await shows('1 failure dismissed');
  await press('Forget').then(() => confirm('Forget'));
  await shows('was still in its config');
  await confirm('Forget anyway');
  await shows('No such rule');
  await follow('Queues').then(() => follow('mail'));
  await press('Retry: message 2');
  await shows('1 message queued again');
  await press('Delete all').then(() => confirm('Delete all'));
  await shows('2 messages deleted');
  expect(await toldAsJson(world, 'queue', 'list', 'mail')).toMatchObject([{ id: 2, status: 'pending' }]);
});

test('names and errors stay text, and every view fits a narrow screen', async ({ world }) => {
  const markup = '<img src=x onerror=alert(1)>';
  const name = `${markup}\u202e${'long'.repeat(40)}`;
  world.write(`in/${name}`, `bad ${markup} postgres://app:hunter2@db/x`);
  await world.agent(world.config({ run: fussy(world), ...ONE_ATTEMPT }));
  await told(world, 'queue', 'push', markup, `${markup} postgres://app:hunter2@db/x`);
  await (await world.open()).lock(name);
  world.start(['lock', name, 'true']);
  const { page, shows } = await open(world, { width: 360 });
  const views = {
    overview: 'has 1 failure',
    rules: 'rule0',
    failures: `${markup}\\u202elong`,
    'rule?id=1': `bad ${markup}`,
    queues: markup,
    [`queue?${new URLSearchParams({ name: markup })}`]: `"${markup} postgres`,
    locks: 'waiting',
    agents: hostname(),
    [`why?path=${world.path('in')}`]: `bad ${markup}`,
  };
  for (const [view, text] of Object.entries(views)) {
    await page.evaluate(`location.hash = ${JSON.stringify(view)}`);
    await shows(text);
    expect(await page.evaluate('[document.images.length, document.documentElement.scrollWidth]'), view).toEqual([
      0, 360,
    ]);
    expect(await page.content(), view).not.toContain('hunter2');
  }
});

test('the page says when the database is away, when it is back, and when its server has gone', async ({ world }) => {
  const proxy = await Proxy.to(world.url);
  world.defer(() => proxy.close());
  const { ui, page, shows } = await open(world, { env: { PATHLOCK_DATABASE_URL: proxy.url } });
  await shows('Nothing is wrong');
  const { port } = proxy.server.address();
  proxy.close();
  await shows('The database is away');
  proxy.server.listen(port, '127.0.0.1');
  await page.getByRole('alert').waitFor({ state: 'detached' });
  expect(await ui.kill('SIGTERM')).toBe(0);
  await shows('This page has lost its server');
});

test('it listens on loopback, needs its token, and refuses other origins and host names', async ({ world }) => {
  await world.settled(world.config({ run: ['true'] }));
  const { port, searchParams } = new URL((await startUi(world)).url);
  const token = searchParams.get('token');
  const statusOf = (method, path, headers, host = '127.0.0.1') =>
    new Promise((resolve) =>
      http
        .request({ host, port, method, path, headers }, (response) => resolve(response.resume().statusCode))
        .on('error', ({ code }) => resolve(code))
        .end(),
    );
  const authorization = `Bearer ${token}`;
  const pause = `/api/pause?${new URLSearchParams({ input: JSON.stringify({ rule: 'rule0', shareId: world.shareId }) })}`;
  expect({
    noToken: await statusOf('GET', '/'),
    wrongToken: await statusOf('POST', pause, { authorization: 'Bearer 0' }),
    otherName: await statusOf('GET', `/?token=${token}`, { host: `example.com:${port}` }),
    otherOrigin: await statusOf('POST', pause, { authorization, origin: 'http://127.0.0.1:1' }),
    verbByGet: await statusOf('GET', pause, { authorization }),
    badInput: await statusOf('POST', '/api/purge?input={}', { authorization }),
    otherAddress: await statusOf('GET', `/?token=${token}`, {}, '127.0.0.2'),
  }).toEqual({
    noToken: 401,
    wrongToken: 401,
    otherName: 403,
    otherOrigin: 403,
    verbByGet: 400,
    badInput: 400,
    otherAddress: 'ECONNREFUSED',
  });
  expect((await toldAsJson(world, 'status')).rules[0].pausedMs).toBe(null);
  expect(
    await statusOf('POST', pause, { authorization, host: 'localhost:9000', origin: 'http://localhost:9000' }),
  ).toBe(200);
});
