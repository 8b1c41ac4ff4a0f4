import assert from 'node:assert/strict';
import fs from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { launchBrowser } from '../../test/support/browser.js';
import { CLI } from '../../test/support/child.js';
import { Proxy } from '../../test/support/proxy.js';
import { figure, interleave, median, printTable, timed } from '../measure.js';

const SIZES = {
  empty: { rules: 1, history: 2, failures: 2, messages: 4, minutes: 1 },
  large: { rules: 500, history: 1_000_000, failures: 10_000, messages: 1_000_000, minutes: 1440 },
};
const ROUNDS = 5;
const WATCHED_MS = 20_000;

/** Undoes the verbs, so that each has work to do in every round. */
const RESET = `
  update pathlock.history set error = 'sh exited with 1', outcome = 'failed', dismissed = null where rule_id = 1 and path like 'in1/failed%';
  update pathlock.set_aside set state = 'failed' where rule_id = 1;
  insert into pathlock.queue (queue, message, bytes, status, finished_at) values ('mail', '1', 1, 'failed', now())`;

const COMMANDS = [
  ...[
    'status',
    'status --json',
    'status --check',
    'failed',
    'failed --json',
    'failed --rule rule1',
    'why in1/f',
    'why in1',
    'doctor',
  ],
  ...[
    'queue stats',
    'queue list mail',
    'queue list mail --status done',
    'queue purge mail --status failed',
    'retry --queue mail',
  ],
  ...['retry --rule rule1', 'retry in1', 'dismiss --rule rule1', 'dismiss failed1', 'cancel in1/f'],
  ...['rule pause rule1', 'rule resume rule1', 'rule forget spare --force'],
];

/** Each view, and an element that shows that its last answer has been drawn. */
const VIEWS = {
  overview: 'svg g',
  rules: 'tbody tr',
  'rule?id=1': 'main:has(svg g) pre',
  failures: 'pre',
  queues: 'tbody tr',
  'queue?name=mail': 'pre',
  locks: 'main section',
  agents: 'main section',
};

/** Whether the operator's commands and the page stay quick on a large installation. */
export default async function operate(bench) {
  const places = {};
  for (const [name, size] of Object.entries(SIZES)) places[name] = await fill(bench, size);
  const compare = async (label, measure) => {
    const { empty, large } = await interleave(Object.keys(SIZES), ROUNDS, (name) => measure(places[name], SIZES[name]));
    return [label, median(empty), median(large), `${figure(median(large) / median(empty))}x`];
  };

  const rows = [];
  for (const command of COMMANDS)
    rows.push(await compare(`pathlock ${command}`, (place, size) => timeCommand(bench, place, size, command)));
  printTable('Commands, as whole processes', [['', 'empty, ms', 'large, ms', 'ratio'], ...rows]);

  const browser = await launchBrowser();
  try {
    const views = [];
    for (const view of Object.keys(VIEWS))
      views.push(await compare(view, (place) => timeView(bench, browser, place, view)));
    printTable('The page, from opening its address until a view is drawn', [
      ['', 'empty, ms', 'large, ms', 'ratio'],
      ...views,
    ]);
    const rates = [];
    for (const [view, pages] of [
      ['overview', 1],
      ['rule?id=1', 1],
      ['rule?id=1', 5],
    ])
      rates.push([
        `${view}, in ${pages} tabs`,
        await countStatements(bench, browser, places.empty, view, pages),
        await countStatements(bench, browser, places.large, view, pages),
      ]);
    printTable('Statements a second while the page is open', [['', 'empty', 'large'], ...rates]);
  } finally {
    await browser.close();
  }
}

/** Half of the messages wait in one queue, a quarter of them are done, and a quarter are the rules' own. */
async function fill(bench, { rules, history, failures, messages, minutes }) {
  const place = await bench.place();
  fs.mkdirSync(`${place.root}/in1`);
  await bench.agent(place, { rules: [{ name: 'rule1', watch: `${place.root}/in1`, run: ['true'] }] }, '--once').done;
  fs.writeFileSync(`${place.root}/in1/f`, '');
  const each = (count) => `(select n, 1 + n % ${rules} as rule from generate_series(1, ${count}) as n) as rows`;
  const error = `'sh exited with 1' || E'\\n' || repeat('line 14: the balance does not add up. ', 5)`;
  await place.sql(`
    insert into pathlock.rules (share_id, name, selection, run_by)
    select share_id, 'rule' || n, selection || jsonb_build_object('watch', 'in' || n), run_by from pathlock.rules, generate_series(2, ${rules}) as n;
    update pathlock.rules set succeeded_at = now();
    insert into pathlock.history (rule_id, path, seen, digest, outcome, host, finished_at)
    select id, 'in' || id || '/f' || n, n || ':1:1:1', md5(n::text), 'succeeded', 'host', now()
    from ${each(history)} join (select id, row_number() over (order by id) as rule from pathlock.rules) as known using (rule);
    insert into pathlock.history (rule_id, path, seen, digest, outcome, error, host, finished_at)
    select rule, 'in' || rule || '/failed' || n, '1:1:1:1', md5(n::text), 'failed', ${error}, 'host', now() from ${each(failures / 2)};
    insert into pathlock.set_aside (attempt, rule_id, path, moved_to, companions, error, host)
    select n, rule, 'in' || rule || '/g' || n, 'failed' || rule || '/g' || n, '{"memories": []}', ${error}, 'host' from ${each(failures / 2)};
    insert into pathlock.queue (queue, message, bytes, status, finished_at)
    select case when n % 4 = 3 then 'pathlock:rule:' || 1 + n / 4 % ${rules} else 'mail' end, json_build_object('path', 'f' || n), 20,
      case when n % 4 = 0 then 'done' else 'pending' end, case when n % 4 = 0 then now() end from ${each(messages)};
    insert into pathlock.history (rule_id, path, seen, job_id) select 1, 'in1/f', '1:1:1:1', 1;
    insert into pathlock.activity
    select date_trunc('minute', now()) - m * interval '1 min', rule, 9, 0 from generate_series(${minutes} - 1, 0, -1) as m, ${each(rules)} order by 1`);
  await place.sql('vacuum analyze');
  return place;
}

async function timeCommand(bench, place, { rules, history }, command) {
  await place.sql(RESET);
  if (command.includes('spare'))
    await place.sql(`
      with spare as (insert into pathlock.rules (share_id, name, selection) select share_id, 'spare', selection from pathlock.rules where id = 1 returning id)
      insert into pathlock.history (rule_id, path) select id, n from spare, generate_series(1, ${history / rules}) as n`);
  return timed(async () => {
    const { status, stderr } = await bench.spawn([process.execPath, CLI, ...command.split(' ')], {
      cwd: place.root,
      env: place.env,
    }).done;
    assert.equal(status, command.includes('--check') ? 1 : 0, stderr);
  });
}

/** Playwright's own waiting looks less and less often, which would add to the time. */
const appearance = (selector) => `new Promise((resolve) => {
  const look = () => (document.querySelector(${JSON.stringify(selector)}) ? resolve() : requestAnimationFrame(look));
  look();
})`;

/** Each use has a server of its own, so that no reading is shared with an earlier one. */
async function withPages(bench, browser, env, count, use) {
  const ui = bench.spawn([process.execPath, CLI, 'ui'], { env });
  const [url] = await ui.prints(/^http\S+(?=\n)/);
  const pages = await Promise.all(Array.from({ length: count }, () => browser.newPage()));
  try {
    return await use(pages, (page, view) =>
      page.goto(`${url}#${view}`).then(() => page.evaluate(appearance(VIEWS[view]))),
    );
  } finally {
    await Promise.all([...pages.map((page) => page.close()), ui.kill()]);
  }
}

function timeView(bench, browser, { env }, view) {
  return withPages(bench, browser, env, 1, ([page], show) => timed(() => show(page, view)));
}

/** Counts the simple queries and the executions that pass a proxy, heartbeats included. */
async function countStatements(bench, browser, place, view, count) {
  const proxy = await Proxy.to(place.url);
  const env = { ...place.env, PATHLOCK_DATABASE_URL: proxy.url };
  return withPages(bench, browser, env, count, async (pages, show) => {
    for (const page of pages) await show(page, view);
    let statements = 0;
    proxy.onRequest = (chunk) => {
      for (let at = 0; at + 5 <= chunk.length; at += 1 + chunk.readUInt32BE(at + 1))
        if ('QE'.includes(String.fromCharCode(chunk[at]))) statements++;
    };
    await sleep(WATCHED_MS);
    return (1000 * statements) / WATCHED_MS;
  }).finally(() => proxy.close());
}
