import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { fileURLToPath } from 'node:url';
import { until } from './until.js';

export const PROJECT = fileURLToPath(new URL('../..', import.meta.url)).replace(/\/$/, '');
export const CLI = `${PROJECT}/dist/bin/pathlock.cjs`;

/** A process whose output is kept. `done` resolves to its status, as a shell would give it, and its output. */
export class Child {
  stdout = '';
  stderr = '';

  constructor([program, ...args], { input, ...options } = {}) {
    this.process = spawn(program, args, options);
    this.pid = this.process.pid;
    for (const name of ['stdout', 'stderr'])
      this.process[name]?.setEncoding('utf8').on('data', (text) => (this[name] += text));
    this.process.stdin?.on('error', () => {});
    if (input !== undefined) this.process.stdin.end(input);
    this.exited = once(this.process, 'exit').then(([code, signal]) => code ?? signal);
    this.done = once(this.process, 'close').then(async () => ({
      status: await this.exited,
      stdout: this.stdout,
      stderr: this.stderr,
    }));
  }

  get isRunning() {
    return this.process.exitCode === null && this.process.signalCode === null;
  }

  async prints(text) {
    let closed = false;
    void this.done.then(() => (closed = true));
    const has = () => (this.stdout + this.stderr).match(text);
    await until(`it prints ${text}`, () => has() || closed).catch(() => {});
    if (!has()) throw new Error(`it never printed ${text}:\n${this.stdout}\n${this.stderr}`);
    return has();
  }

  stopped() {
    return until(`${this.pid} has stopped`, () => stateOf(this.pid) === 'T');
  }

  kill(signal = 'SIGKILL') {
    this.process.kill(signal);
    return this.exited;
  }
}

export function stateOf(pid) {
  try {
    return /\) (\w)/.exec(fs.readFileSync(`/proc/${pid}/stat`, 'latin1'))[1];
  } catch {
    return undefined;
  }
}

export function isAlive(pid) {
  return ![undefined, 'Z'].includes(stateOf(pid));
}

export function memoryOf(pid, field = 'VmHWM') {
  return Number(new RegExp(`${field}:\\s*(\\d+)`).exec(fs.readFileSync(`/proc/${pid}/status`, 'latin1'))[1]) / 1024;
}
