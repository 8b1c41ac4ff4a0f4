import { type ChildProcess, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { Socket } from 'node:net';
import { constants } from 'node:os';
import type { Readable, Writable } from 'node:stream';
import { endsWithin, ignore, onAbort } from '../async.js';
import { errnoOf } from '../errno.js';
import { hasCode, messageOf, PathlockError } from '../errors.js';
import { Guard, type Lease, lossGraceMs } from './guard.js';
import { inheritedStdio, withInheritance } from './inheritance.js';
import { makePipes, type Pipe } from './pipes.js';
import { hasTerminal, RUN_VARIABLE, sendSignal, stopTree } from './process-tree.js';

type Stdio = 'pipe' | 'inherit' | 'ignore';

export interface CommandOptions {
  stdio: [Stdio, Stdio, Stdio];
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  /** Stops the command and its descendants. `exited` then rejects with the reason. */
  signal?: AbortSignal;
  /** Stops them too if this process dies or freezes. */
  lease?: Lease;
  /**
   * The command is the caller's own, and stays on our terminal, if there is one. Otherwise it gets a session and process
   * group of its own. It also inherits what it would from the caller.
   */
  interactive?: boolean;
}

const STOP_GRACE_MS = 2000;
const LAST_WORDS_MS = 200;

export class CommandFailed extends PathlockError {
  /** As a shell would give it: the exit code, or 128 plus the signal. */
  readonly status: number;

  constructor(program: string, status: number, hint = '') {
    const signal = Object.entries(constants.signals).find(([, number]) => number === status - 128)?.[0];
    super('COMMAND_FAILED', `${program} exited with ${status}${signal ? ` (${signal})` : ''}`, { hint });
    this.status = status;
  }
}

/** A child process, with everything that descends from it. */
export class Command {
  readonly program: string;
  readonly stdin: Writable | null;
  readonly stdout: Readable | null;
  readonly stderr: Readable | null;
  /** The status as a shell would give it. It settles only once any stop that was asked for is complete. */
  readonly exited: Promise<number>;
  readonly #child: ChildProcess;
  readonly #run: string;
  readonly #ownGroup: boolean;
  #stopping: Promise<void> | undefined;

  static async start(argv: readonly string[], options: CommandOptions): Promise<Command> {
    const [program = ''] = argv;
    let unclaimed: number[] = [];
    try {
      const pipes = process.platform === 'linux' && options.stdio.includes('pipe') ? await makePipes() : [];
      unclaimed = pipes.flatMap(({ read, write }) => [read, write]);
      options.signal?.throwIfAborted();
      const ends = options.stdio.map((kind, index) => (kind === 'pipe' ? endsOf(pipes[index], index) : undefined));
      const run = randomUUID();
      const guard = options.lease && new Guard(options.lease, { run });
      const failure = guard?.startFailure;
      if (failure) await failure;
      const command = new Command(argv, options, ends, { run, guard });
      unclaimed = unclaimed.filter((descriptor) => !ends.some((end) => end?.ours === descriptor));
      return command;
    } catch (error) {
      throw options.signal?.aborted ? options.signal.reason : cannotRun(program, error);
    } finally {
      for (const descriptor of unclaimed) fs.closeSync(descriptor);
    }
  }

  private constructor(
    argv: readonly string[],
    options: CommandOptions,
    ends: ReturnType<typeof endsOf>[],
    { run, guard }: { run: string; guard: Guard | undefined },
  ) {
    const { cwd, env = process.env, interactive } = options;
    this.#run = run;
    this.program = argv[0] ?? '';
    this.#ownGroup = !interactive || !hasTerminal();
    try {
      const runs = [process.env[RUN_VARIABLE], this.#run].filter(Boolean).join(',');
      const standard = options.stdio.map((kind, index) => ends[index]?.theirs ?? kind);
      const stdio = [...standard, ...(interactive ? inheritedStdio() : [])];
      const direct = { argv, env: { ...env, [RUN_VARIABLE]: runs } };
      const launch = interactive ? withInheritance(direct) : direct;
      const [program = '', ...args] = launch.argv;
      this.#child = spawn(program, args, { stdio, cwd, detached: this.#ownGroup, env: launch.env });
    } catch (error) {
      guard?.dismiss();
      throw error;
    }
    const stream = (index: 0 | 1 | 2): Socket | undefined =>
      ends[index] && new Socket({ fd: ends[index].ours, readable: index > 0, writable: index === 0 });
    // A command that does not read its input has not failed.
    this.stdin = (stream(0) ?? this.#child.stdin)?.on('error', ignore) ?? null;
    // A child that could not be started has no streams.
    this.stdout = stream(1) ?? this.#child.stdout ?? null;
    this.stderr = stream(2) ?? this.#child.stderr ?? null;
    this.exited = this.#supervise(options, guard).finally(() => guard?.dismiss());
    this.exited.catch(ignore);
  }

  get hasExited(): boolean {
    return this.#child.exitCode !== null || this.#child.signalCode !== null;
  }

  forward(signal: NodeJS.Signals): void {
    const { pid } = this.#child;
    if (pid !== undefined && !this.hasExited) sendSignal(this.#ownGroup ? -pid : pid, signal);
  }

  /** Closes our ends of its pipes. What it printed may still be in them, but a daemon that it left may never let go. */
  async hangUp(): Promise<void> {
    const outputs = [this.stdout, this.stderr]
      .filter((stream) => stream !== null)
      .filter((stream) => !stream.destroyed);
    await endsWithin(
      LAST_WORDS_MS,
      Promise.all(outputs.map((stream) => new Promise((resolve) => stream.on('close', resolve)))),
    );
    for (const stream of [this.stdin, ...outputs]) stream?.destroy();
  }

  /** TERM, then KILL, for the command and its descendants. */
  stop(graceMs: number = STOP_GRACE_MS): Promise<void> {
    const { pid } = this.#child;
    return (this.#stopping ??= pid === undefined ? Promise.resolve() : stopTree({ pid, run: this.#run }, graceMs));
  }

  async #supervise({ signal, lease }: CommandOptions, guard: Guard | undefined): Promise<number> {
    const stopForLoss = (): Promise<void> => this.stop(lease && lossGraceMs(lease));
    const stopListening = onAbort(
      signal,
      () => void (hasCode(signal?.reason, 'LOCK_LOST') ? stopForLoss() : this.stop()),
    );
    const { pid } = this.#child;
    if (pid !== undefined) guard?.watch(pid);
    try {
      const status = await new Promise<number>((resolve, reject) => {
        this.#child.on('error', (error) => reject(cannotRun(this.program, error)));
        this.#child.on('exit', (code, killedBy) => resolve(code ?? 128 + constants.signals[killedBy ?? 'SIGKILL']));
      });
      const interrupted = guard?.hasFired;
      await (interrupted ? stopForLoss() : this.#stopping);
      signal?.throwIfAborted();
      if (interrupted) throw lease!.whyLost();
      return status;
    } finally {
      stopListening();
    }
  }
}

function endsOf(pipe: Pipe | undefined, descriptor: number): { ours: number; theirs: number } | undefined {
  return pipe && (descriptor === 0 ? { ours: pipe.write, theirs: pipe.read } : { ours: pipe.read, theirs: pipe.write });
}

function cannotRun(program: string, cause: unknown): PathlockError {
  const reason = { ENOENT: 'not found', EACCES: 'not executable' }[errnoOf(cause) ?? ''] ?? messageOf(cause);
  return new PathlockError('CANNOT_RUN', `cannot run ${program}: ${reason}`, {
    hint: 'Install it or give its full path. A command is a program and its arguments; for shell syntax, use sh -c.',
    cause,
  });
}
