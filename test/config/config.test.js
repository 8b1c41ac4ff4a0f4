import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { loadConfig } from '../../dist/config/load.js';
import { configJsonSchema } from '../../dist/config/schema.js';
import { parseDuration } from '../../dist/support/time.js';
import { PROJECT } from '../support/child.js';

const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'pathlock-config-'));
fs.cpSync(`${PROJECT}/config`, folder, { recursive: true });
afterAll(() => fs.rmSync(folder, { recursive: true }));

function load(content) {
  fs.writeFileSync(`${folder}/c.yaml`, content);
  return loadConfig(`${folder}/c.yaml`);
}

const rule = (...lines) => ['rules:', '  - name: r', '    watch: in', ...lines.map((line) => `    ${line}`)].join('\n');

describe('a mistake gives the file, the line, the key and the cure', () => {
  test.for([
    [rule('run: [cat]', 'onSucess: delete'), '5: rules[0].onSucess: unknown key. Did you mean onSuccess?'],
    [
      rule('run: [cat]', 'ready:', '  stable_for: 2s'),
      '6: rules[0].ready.stable_for: unknown key. Did you mean stableFor?',
    ],
    [rule('run: [cat]', 'onSuccess: delte'), '5: rules[0].onSuccess: unknown value. Did you mean delete?'],
    [rule('run: [cat]', 'onSuccess: { moveto: done }'), 'Did you mean moveTo?'],
    [rule('run: [cat]', 'timeout: 30'), '5: rules[0].timeout: "30" is not a duration'],
    [rule('run: [cat]', 'concurrency: many'), '5: rules[0].concurrency: must be a whole number'],
    [rule('run: [cat, "{pth}"]'), '4: rules[0].run[1]: unknown placeholder {pth}. Did you mean {path}?'],
    [rule('run: [cat, {path}]'), '4: rules[0].run[1]: expected a single value here. Put quotes around'],
    [rule('run: [cat, "{output}"]'), '{output} has no value here'],
    [rule('run: [no-such-command]'), '4: rules[0].run[0]: there is no command "no-such-command"'],
    [rule('run: [gzip -9]'), 'Give each word as its own item'],
    [rule('run: gzip -9'), '4: rules[0].run: a command is a list'],
    [rule('run: ["{path}"]'), 'the program cannot be a placeholder'],
    [rule('run: [bash, -ec, "cat {path}"]'), "would let a file's name run as code"],
    [rule('run: { module: ./absent.js }'), '4: rules[0].run.module: there is no file'],
    [rule(), '2: rules[0]: a rule needs exactly one of'],
    [rule('run: [cat]', 'with: [cat]'), '5: rules[0].with: goes only with mergeInto'],
    [rule('run: [cat]', 'output: text/'), 'must name a file'],
    [rule('run: [cat]', 'output: text', 'onSuccess: delete'), 'would get the same output'],
    [rule('run: [cat]', 'include: "*.csv, *.txt"'), 'give several patterns as a list'],
    [rule('mergeInto: ledger'), 'say what becomes of a merged file'],
    [rule('run: [cat]', 'onSuccess: { moveTo: "in/{date}" }'), 'its own archive for ever'],
    [rule('run: [cat]', 'include: [*.csv]'), 'put quotes around values that start with *'],
    [rule('run: [cat]', 'run: [tac]'), '5: Map keys must be unique'],
    [`${rule('run: [cat]')}\n\ttimeout: 1s`, 'c.yaml:5: Tabs'],
    ['rules:\n  - name: r\n    run: [cat]', '2: rules[0].watch: is missing'],
    [
      `${rule('run: [cat]')}\n  - { name: r, watch: b, run: [cat] }`,
      '5: rules[1].name: an earlier rule is named r too',
    ],
    [
      `${rule('run: [cat]', 'output: b/{stem}.txt')}\n  - { name: s, watch: b, include: "*.txt", run: [cat], onSuccess: { moveTo: in } }`,
      'feed each other for ever: r -> s -> r',
    ],
    [Buffer.from(`\ufeff${rule('run: [cat]')}`, 'utf16le'), 'is not UTF-8 text'],
    ['#'.repeat(2 << 20), 'larger than 1 MiB'],
    [
      `a: &a [x, x, x, x]\n${[...'bcdefghij'].map((name, index) => `${name}: &${name} [${`*${'abcdefghi'[index]}, `.repeat(9)}]`).join('\n')}`,
      'over a million values',
    ],
    [`rules: ${'['.repeat(100_000)}`, 'c.yaml'],
  ])('%#', ([content, expected]) => {
    const error = (() => {
      try {
        return load(content);
      } catch (thrown) {
        return thrown;
      }
    })();
    expect([error.code, `${error.message} ${error.hint}`]).toEqual(['BAD_CONFIG', expect.stringContaining(expected)]);
  });
});

test('a syntax error does not quote a password', () => {
  expect(() => load('database: "postgres://u:hunter2@h/db\nrules: []')).toThrow(/^(?!.*hunter2)/s);
});

test('a pipeline that ends is no loop, and arguments stay as they were typed', () => {
  const second = '\n  - { name: s, watch: b, include: "*.txt", run: [cat], output: "in/{stem}.html" }';
  const { rules } = load(
    rule('include: "*.md"', `run: [echo, 010, 1.10, no, '{{name}}', '\${HOME}', '{a: 1}']`, 'output: b/{stem}.txt') +
      second,
  );
  expect(rules[0].action.program.argv).toEqual(['echo', '010', '1.10', 'no', '{{name}}', '${HOME}', '{a: 1}']);
});

test.for(fs.readdirSync(folder).filter((name) => name.endsWith('.yaml')))(
  '%s means the same however it is saved',
  (name) => {
    const text = fs.readFileSync(`${folder}/${name}`, 'utf8');
    const copies = [
      `\ufeff${text}`,
      text.replaceAll('\n', '\r\n'),
      text.replaceAll('\n', '  \n').trimEnd(),
      `---\n${text}`,
      text.replace(/^( +(?:- )?\w+): ([\w/][^\n#]*?)(?= *(#|$))/gm, '$1:   " $2 "'),
      text
        .replaceAll(': delete', ': Delete')
        .replace(/(\d)([smh])\b(?=[ ,\n])/g, (_, number, unit) => `${number} ${unit.toUpperCase()}`),
    ];
    const clean = load(text);
    for (const copy of copies) expect(load(copy)).toEqual(clean);
  },
);

test('a duration needs its unit, and is never guessed', () => {
  expect(['0', '1.5s', '1h 30m', '2 Days', '30', '1,5h', '5 parsecs', '-1s', ''].map(parseDuration)).toEqual([
    0,
    1500,
    5_400_000,
    172_800_000,
    ...Array(5).fill(undefined),
  ]);
});

test('the shipped JSON Schema is the one that the validator generates', () => {
  expect(JSON.parse(fs.readFileSync(`${PROJECT}/config/config.schema.json`))).toEqual(configJsonSchema());
});

test('one anchor serves 500 rules', () => {
  const others = Array.from({ length: 499 }, (_, index) => `  - { <<: *base, name: r${index}, watch: in${index} }`);
  const first = '  - &base { name: first, watch: in, run: &command [cat], retry: { attempts: 7 } }';
  const { rules } = load(['rules:', first, ...others].join('\n'));
  expect(rules.filter(({ retry }) => retry.attempts === 7)).toHaveLength(500);
});

test('anchors that multiply through merge keys are refused', () => {
  const levels = Array.from({ length: 30 }, (_, n) => `a${n + 1}: &a${n + 1} { <<: [${Array(9).fill(`*a${n}`)}] }`);
  expect(() => load(['a0: &a0 { k: v }', ...levels].join('\n'))).toThrow('a million values');
});
