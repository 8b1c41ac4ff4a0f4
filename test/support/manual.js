// Runs the code blocks of the manual as a reader would.
import fs from 'node:fs';
import { expect } from 'vitest';
import { CLI, PROJECT } from './child.js';
import { test } from './world.js';

export const readPage = (page) => fs.readFileSync(`${PROJECT}/${page}`, 'utf8');

const anchorOf = (title) =>
  title
    .toLowerCase()
    .replace(/[^\w -]/g, '')
    .replaceAll(' ', '-');

/** A page's anchors, and its fenced blocks. A block's `section` is the page with the anchor of the heading above it. */
export function parsePage(page) {
  const [anchors, blocks] = [[], []];
  for (const [, title, language, code] of readPage(page).matchAll(/^#+ ([^\n]*)|^ *```([^\n]*)\n(.*?)^ *```/gms)) {
    if (title) anchors.push(anchorOf(title));
    else blocks.push({ section: `${page}#${anchors.at(-1)}`, language, code });
  }
  return { anchors, blocks };
}

/** The sections for which this test file has declared a test. */
export const testedSections = new Set();

/**
 * Declares a test of the blocks in one section, such as `docs/cli.md#appends`, or in a list of sections. The body gets
 * a `world`, a `reader`, and `next(language)`, which gives the next block. The test fails if a block is left untaken.
 */
export function testExamples(sections, body, declare = test.concurrent) {
  const names = [sections].flat();
  for (const name of names) testedSections.add(name);
  declare(`the examples in ${names.join(', ')} work`, async ({ world }) => {
    const blocks = names.flatMap((name) => {
      const found = parsePage(name.split('#')[0]).blocks.filter(({ section, language }) => {
        return section === name && language !== 'mermaid';
      });
      expect(found, `the blocks of ${name}`).not.toEqual([]);
      return found;
    });
    const next = (language) => {
      expect(blocks[0]?.language, 'the language of the next block').toBe(language);
      return blocks.shift().code;
    };
    await body({ world, reader: new Reader(world), next });
    expect(blocks, 'blocks that the test did not take').toEqual([]);
  });
}

/** Someone who has installed pathlock and works in a folder that has the world's share in it, as `nas`. */
class Reader {
  #world;

  constructor(world) {
    this.#world = world;
    this.home = `${world.top}/home`;
    const prefix = `${world.top}/prefix`;
    world.mkdir(`${this.home}/node_modules`, `${prefix}/bin`, `${prefix}/lib/node_modules`);
    fs.symlinkSync(PROJECT, `${this.home}/node_modules/pathlock`);
    fs.symlinkSync(PROJECT, `${prefix}/lib/node_modules/pathlock`);
    fs.symlinkSync(CLI, `${prefix}/bin/pathlock`);
    fs.renameSync(world.root, `${this.home}/nas`);
    world.root = `${this.home}/nas`;
    this.bin = `${prefix}/bin`;
    this.env = {
      PATH: `${this.bin}:${process.env.PATH}`,
      PYTHONPATH: `${PROJECT}/clients/python`,
      npm_config_prefix: prefix,
      npm_config_update_notifier: 'false',
    };
  }

  /** Takes away the share and the database, so that `pathlock init` starts a private server. */
  startFromNothing() {
    fs.rmSync(this.#world.root, { recursive: true });
    this.env.PATHLOCK_DATABASE_URL = '';
    this.#world.defer(() => this.sh('pathlock db stop'));
  }

  /** Puts the world's share in the place of /mnt/nas. */
  localise(text) {
    return text.replaceAll('/mnt/nas', this.#world.root);
  }

  save(name, text) {
    return this.#world.write(`${this.home}/${name}`, this.localise(text));
  }

  /** Stands in for a program of the reader's own. */
  program(name, script) {
    fs.writeFileSync(`${this.bin}/${name}`, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  }

  start(argv) {
    return this.#world.spawn(argv, { cwd: this.home, env: this.env });
  }

  /** Resolves to the output of a program that has to succeed. */
  async run(argv) {
    const { status, stdout, stderr } = await this.start(argv).done;
    expect(status, `${argv.join(' ')}\n${stdout}${stderr}`).toBe(0);
    return stdout;
  }

  sh(script) {
    return this.run(['sh', '-ec', this.localise(script)]);
  }

  js(program) {
    return this.run([process.execPath, '--input-type=module', '-e', this.localise(program)]);
  }

  python(program, interpreter = 'python3') {
    return this.run([interpreter, '-Bc', this.localise(program)]);
  }

  psql(script) {
    return this.sh(`psql -X -v ON_ERROR_STOP=1 "$PATHLOCK_DATABASE_URL" -f ${this.save('script.sql', script)}`);
  }

  /** Runs the command of a crontab line, as one tick on each of three hosts would. */
  cronOnThreeHosts(line) {
    const [, command] = /^(?:[\d*]+ +){5}(.*)\n$/.exec(line);
    return Promise.all([this.sh(command), this.sh(command), this.sh(command)]);
  }

  serve() {
    return this.start(['pathlock', 'serve', '--socket', 'api.sock', 'nas']).prints('listening');
  }
}
