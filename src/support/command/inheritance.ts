import { isUtf8 } from 'node:buffer';
import { constants } from 'node:os';
import which from 'which';
import { ignoredSignalsIn, procFile } from './process-tree.js';

// A command that flock runs inherits the caller's descriptors, ignored signals, limits and environment. Through Node it
// would lose some of each. This file finds out what they were, and has a shell put back what Node cannot pass on, and then
// turn into the command.

interface Inheritance {
  ignoredSignals: number[];
  /** The soft limit, if Node has raised it. */
  openFiles: string | undefined;
  /** The entries of the environment that are not UTF-8, by the text that Node has made of each. */
  rawEntries: Map<string, Buffer>;
}

export interface Launch {
  argv: readonly string[];
  env: NodeJS.ProcessEnv;
}

const { SIGHUP, SIGCHLD } = constants.signals;
/** A shell drops a variable with any other name, and resets these three. */
const KEPT_BY_SHELL = /^(?!(IFS|OPTIND|PPID)=)[A-Za-z_]\w*=/;

let inheritance: Inheritance | undefined;
let descriptors: number[] = [];

/** Reads the notes of cli/launcher.sh, and gives this process the environment that it was started with. */
export function adoptLauncherNotes(): void {
  let encoded = '';
  for (let part = 1; process.env[`PATHLOCK_CALLER_${part}`]; part++) encoded += process.env[`PATHLOCK_CALLER_${part}`];
  if (encoded === '') return;
  descriptors = (process.env.PATHLOCK_CALLER_FDS ?? '')
    .split(' ')
    .map(Number)
    .filter((number) => number > 2);
  const notes = Buffer.from(encoded, 'base64');
  const cut = notes.lastIndexOf(0) + 1;
  const entries = entriesIn(notes.toString('latin1', 0, cut));
  const original = new Map(entries.map((entry) => splitEntry(entry.toString())));
  for (const name of Object.keys(process.env)) if (!original.has(name)) delete process.env[name];
  for (const [name, value] of original) if (process.env[name] !== value) process.env[name] = value;
  const statusAndLimits = notes.toString('latin1', cut);
  inheritance = inheritanceFrom(ignoredSignalsIn(statusAndLimits), statusAndLimits, entries);
}

/** What follows stdin, stdout and stderr in the `stdio` of a command, to give it the caller's other descriptors. */
export function inheritedStdio(): (number | 'ignore')[] {
  const length = Math.max(2, ...descriptors) - 2;
  return Array.from({ length }, (_, index) => (descriptors.includes(index + 3) ? index + 3 : 'ignore'));
}

export function isIgnoredByCaller(signal: NodeJS.Signals): boolean {
  return (inheritance ??= inferFromParent()).ignoredSignals.includes(constants.signals[signal]);
}

/** Gives the same launch if there is nothing to put back. Values travel in variables, since any user can read arguments. */
export function withInheritance(launch: Launch): Launch {
  const { ignoredSignals, openFiles, rawEntries } = (inheritance ??= inferFromParent());
  if (ignoredSignals.length === 0 && openFiles === undefined && rawEntries.size === 0) return launch;
  // A program that cannot be run has to fail with its own error, and not with the shell's.
  if (!which.sync(launch.argv[0]!, { path: launch.env.PATH ?? '/usr/bin:/bin', nothrow: true })) return launch;
  const script = ['unset PWD'];
  const env: NodeJS.ProcessEnv = {};
  const leftToEnv: string[] = [];
  for (const [index, [name, value]] of Object.entries(launch.env).entries()) {
    if (value === undefined) continue;
    const [entry, carrier] = [`${name}=${value}`, `PATHLOCK_ENTRY_${index}`];
    const raw = rawEntries.get(entry);
    if (!raw && name !== 'PWD' && KEPT_BY_SHELL.test(entry)) {
      env[name] = value;
      continue;
    }
    env[carrier] = raw ? escapedForPrintf(raw) : entry;
    // The dot keeps the shell from dropping newlines at the end.
    if (raw) script.push(`${carrier}=$(printf %b. "$${carrier}")`, `${carrier}=\${${carrier}%.}`);
    if (KEPT_BY_SHELL.test(entry)) script.push(`export "$${carrier}"`, `unset ${carrier}`);
    else leftToEnv.push(carrier);
  }
  if (ignoredSignals.length > 0) script.push(`trap '' ${ignoredSignals.join(' ')}`);
  if (openFiles !== undefined) script.push(`ulimit -S -n ${openFiles}`);
  script.push(`exec ${leftToEnv.length > 0 ? envCall(leftToEnv, launch.argv[0]!) : ''} "$@"`);
  return { argv: ['/bin/sh', '-c', script.join('\n'), 'pathlock', ...launch.argv], env };
}

function escapedForPrintf(bytes: Buffer): string {
  return bytes.toString('latin1').replace(/[\\\x80-\xff]/g, (byte) => `\\0${byte.charCodeAt(0).toString(8)}`);
}

/** `env -S` sets the entries that some variables hold. It would take a program with a = in its path for one more. */
function envCall(carriers: string[], program: string): string {
  const words = [...carriers.map((name) => `-u ${name}`), '--', ...carriers.map((name) => `\${${name}}`)];
  return `/usr/bin/env -S '${words.join(' ')}' ${program.includes('=') ? 'nice -n 0' : ''}`;
}

/**
 * For a start as `node pathlock.cjs`, which leaves no notes. A parent passes on its limits and an ignored SIGHUP, while it
 * may ignore other signals only for itself. A shell sets `_` to the program that it ran, which shows a nohup in between.
 */
function inferFromParent(): Inheritance {
  const ignoresHangUp =
    ignoredSignalsIn(procFile(process.ppid, 'status')).includes(SIGHUP) || /(^|\/)nohup$/.test(process.env._ ?? '');
  const entries = entriesIn(procFile('self', 'environ'));
  return inheritanceFrom(ignoresHangUp ? [SIGHUP] : [], procFile(process.ppid, 'limits'), entries);
}

function inheritanceFrom(ignoredSignals: number[], limits: string, entries: Buffer[]): Inheritance {
  const [[soft, hard], [ownSoft, ownHard]] = [openFilesIn(limits), openFilesIn(procFile('self', 'limits'))];
  return {
    // Like flock, we have to be able to wait for children, and so does the command.
    ignoredSignals: ignoredSignals.filter((signal) => signal !== SIGCHLD),
    openFiles: hard === ownHard && soft !== ownSoft ? soft : undefined,
    rawEntries: new Map(entries.filter((entry) => !isUtf8(entry)).map((entry) => [entry.toString(), entry])),
  };
}

function openFilesIn(limits: string): (string | undefined)[] {
  return /^Max open files +(\w+) +(\w+)/m.exec(limits)?.slice(1) ?? [];
}

/** `environ` has a character for each byte. */
function entriesIn(environ: string): Buffer[] {
  return environ
    .split('\0')
    .filter((entry) => entry.indexOf('=') > 0)
    .map((entry) => Buffer.from(entry, 'latin1'));
}

function splitEntry(entry: string): [name: string, value: string] {
  const cut = entry.indexOf('=');
  return [entry.slice(0, cut), entry.slice(cut + 1)];
}
