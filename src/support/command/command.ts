import { type ChildProcess, spawn, type StdioOptions } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { constants } from 'node:os';
import { endsWithin, ignore, onAbort } from '../async.js';
import { errnoOf } from '../errno.js';
import { hasCode, messageOf, PathlockError } from '../errors.js';
import { Guard, type Lease, lossGraceMs } from './guard.js';
import { RUN_VARIABLE, sendSignal, stopTree, terminalState } from './process-tree.js';

export interface CommandOptions {
  stdio: StdioOptions;
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  /** Stops the command and its descendants. `exited` then rejects with the reason. */
  signal?: AbortSignal;
  /** Stops them too if this process dies or freezes. */
  lease?: Lease;
  /** Leave the command on our terminal, if there is one. Otherwise it gets a session and process group of its own. */
  interactive?: boolean;
}

const STOP_GRACE_MS = 2000;
const LAST_WORDS_MS = 200;

export class CommandFailed extends PathlockError {
  /** As a shell would give it: the exit code, or 128 plus the signal. */
  readonly status: number;

  constructor(program: string, status: number, hint: string) {
    const signal = Object.entries(constants.signals).find(([, number]) => number === status - 128)?.[0];
    super('COMMAND_FAILED', `${program} exited with ${status}${signal ? ` (${signal})` : ''}`, { hint });
    this.status = status;
  }
}

/** A child process, with everything that descends from it. */
export class Command {
  readonly child: ChildProcess;
  /** The status as a shell would give it. It settles only once any stop that was asked for is complete. */
  readonly exited: Promise<number>;
  readonly #run = randomUUID();
  readonly #ownGroup: boolean;
  readonly #closed: Promise<unknown>;
  #stopping: Promise<void> | undefined;

  constructor([program = '', ...args]: readonly string[], options: CommandOptions) {
    const { stdio, cwd, env = process.env, lease, signal } = options;
    signal?.throwIfAborted();
    const guard = lease && new Guard(lease, this.#run);
    this.#ownGroup = !options.interactive || terminalState() === 'none';
    try {
      if (guard && !guard.started) throw new Error('/bin/sh, which guards it, did not start');
      const runs = [process.env[RUN_VARIABLE], this.#run].filter(Boolean).join(',');
      this.child = spawn(program, args, {
        stdio,
        cwd,
        detached: this.#ownGroup,
        env: { ...env, [RUN_VARIABLE]: runs },
      });
    } catch (error) {
      guard?.dismiss();
      throw cannotRun(program, error);
    }
    if (this.child.pid !== undefined) guard?.watch(this.child.pid);
    // A command that does not read its input has not failed.
    this.child.stdin?.on('error', ignore);
    this.#closed = new Promise((resolve) => this.child.on('close', resolve));
    this.exited = this.#supervise(program, options).finally(() => guard?.dismiss());
    this.exited.catch(ignore);
  }

  forward(signal: NodeJS.Signals): void {
    if (this.child.pid !== undefined) sendSignal(this.#ownGroup ? -this.child.pid : this.child.pid, signal);
  }

  /** What it printed may still be in a pipe when it exits, and a daemon that it left may never close that. */
  async lastWords(): Promise<void> {
    await endsWithin(LAST_WORDS_MS, this.#closed);
  }

  /** TERM, then KILL, for the command and its descendants. */
  stop(graceMs: number = STOP_GRACE_MS): Promise<void> {
    const { pid } = this.child;
    return (this.#stopping ??= pid === undefined ? Promise.resolve() : stopTree({ pid, run: this.#run }, graceMs));
  }

  async #supervise(program: string, { signal, lease }: CommandOptions): Promise<number> {
    const stopListening = onAbort(signal, () => {
      void this.stop(lease && hasCode(signal?.reason, 'LOCK_LOST') ? lossGraceMs(lease) : STOP_GRACE_MS);
    });
    try {
      const status = await new Promise<number>((resolve, reject) => {
        this.child.on('error', (error) => reject(cannotRun(program, error)));
        this.child.on('exit', (code, killedBy) => resolve(code ?? 128 + constants.signals[killedBy ?? 'SIGKILL']));
      });
      await this.#stopping;
      signal?.throwIfAborted();
      return status;
    } finally {
      stopListening();
    }
  }
}

function cannotRun(program: string, cause: unknown): PathlockError {
  const reason = { ENOENT: 'not found', EACCES: 'not executable' }[errnoOf(cause) ?? ''] ?? messageOf(cause);
  return new PathlockError('CANNOT_RUN', `cannot run ${program}: ${reason}`, {
    hint: 'Install it or give its full path. A command is a program and its arguments; for shell syntax, use sh -c.',
    cause,
  });
}
