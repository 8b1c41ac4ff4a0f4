import fs from 'node:fs';
import { environmentWithoutSecrets } from '../config/environment.js';
import { fillArgument, type Placeholders, placeholdersIn } from '../config/placeholders.js';
import { assertRoom } from '../files/lookups.js';
import type { HeldLocks } from '../locks/held-locks.js';
import { heldEnvironment, outerLocks } from '../locks/nesting.js';
import { linkedController, unlessAborted } from '../support/async.js';
import { Command, CommandFailed } from '../support/command/command.js';
import { type Bytes, outputOf } from '../support/command/filter.js';
import { messageOf, PathlockError } from '../support/errors.js';
import { formatDuration } from '../support/format-duration.js';
import { now } from '../support/time.js';
import { asPostponement, describeFailure, isHopeless } from './classify-error.js';
import type { Effect, RuleContext } from './context.js';
import { copiedPathTo, type InputPath, pinnedPathTo, realPathTo } from './input-path.js';
import { Superseded } from './jobs.js';
import { withScratchFolder } from './scratch.js';
import type { Version } from './version.js';

const MAX_PRINTED_CHARACTERS = 4000;

class PathMayHaveBeenSwapped extends Error {}

interface Attempt {
  jobId: string;
  attempt: number;
  /** Aborts if an operator cancels the job. */
  cancelled?: AbortSignal;
}

/** One attempt's use of a rule's command or module. */
export class Invocation {
  readonly #context: RuleContext;
  readonly #held: HeldLocks;
  /** Both are missing for a batch rule. */
  readonly #input: Version | undefined;
  #watchPath: InputPath['watch'] | undefined;
  #values: Placeholders;
  readonly #job: Attempt;
  readonly #started = now();
  #hasReportedEnd = false;
  /** The end of what the command printed. */
  #printed = '';
  /** For a merge's filter: how much of the arrival it has merged before, as an earlier version. */
  #mergedBytes: number | undefined;

  constructor(context: RuleContext, held: HeldLocks, values: Placeholders, job: Attempt, input?: Version) {
    this.#context = context;
    this.#held = held;
    this.#values = values;
    this.#job = job;
    this.#input = input;
    this.#watchPath = input && realPathTo(context.share, input, values, context.rule.published.watch).watch;
  }

  /** Runs `work` again, with a safer path to the input each time, while the path may have been swapped under the program. */
  async onUnswappedInput<T>(work: () => Promise<T>, saferPaths = [pinnedPathTo, copiedPathTo]): Promise<T> {
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof PathMayHaveBeenSwapped)) throw error;
    }
    const [pathTo, ...stillSafer] = saferPaths;
    await this.#input!.assertCurrent();
    return withScratchFolder(async (scratch) => {
      const safer = await pathTo!(this.#context.share, this.#input!, this.#values.relpath!, scratch);
      [this.#values, this.#watchPath] = [{ ...this.#values, ...safer.values }, safer.watch];
      return this.onUnswappedInput(work, stillSafer);
    });
  }

  /** Runs `work` with `{path}` leading to the part of the input that has not been merged yet. */
  async onBytesFrom(mergedBytes: number, work: () => Promise<void>): Promise<void> {
    this.#mergedBytes = mergedBytes;
    if (mergedBytes === 0) return work();
    const whole = this.#values;
    await withScratchFolder(async (scratch) => {
      const path = `${scratch}/${whole.name}`;
      await fs.promises.writeFile(path, this.#input!.content.chunks(mergedBytes));
      this.#values = { ...whole, path };
      await work().finally(() => (this.#values = whole));
    });
  }

  get attempt(): number {
    return this.#job.attempt;
  }

  get elapsedMs(): number {
    return now() - this.#started;
  }

  /** The command's arguments, or nothing for a module. */
  get argv(): string[] | undefined {
    const { program } = this.#context.rule.config.action;
    return program && 'argv' in program ? program.argv : undefined;
  }

  /** Runs the command or calls the module, for its effects alone. */
  perform(): Promise<unknown> {
    return this.argv ? this.run() : this.call();
  }

  /** Calls the module. Resolves to what it returns. */
  call(extra: { content?: Buffer; output?: string } = {}): Promise<unknown> {
    const { rule, handler } = this.#context;
    const { dir, path, relpath } = this.#values;
    return this.#bounded(async (signal) => {
      const given = {
        rule: rule.config.name,
        dir,
        path,
        relpath,
        env: rule.config.env,
        signal,
        jobId: this.#job.jobId,
        attempt: this.#job.attempt,
        ...(this.#mergedBytes !== undefined && { mergedBytes: this.#mergedBytes }),
        ...extra,
      };
      return unlessAborted(Promise.resolve(handler?.(given)), signal);
    });
  }

  /** Runs the command to its end. */
  run(output?: string): Promise<void> {
    return this.#bounded(async (signal) => this.#succeeds(await this.#start(this.argv!, signal, 'ignore', { output })));
  }

  /** Runs another command than the rule's own, to tell of some trouble. */
  alert(argv: string[], trouble: string, timeoutMs: number): Promise<void> {
    const work = async (signal: AbortSignal): Promise<void> => {
      const command = await this.#start(argv, signal, 'pipe', { env: { PATHLOCK_ERROR: trouble } });
      command.stdin?.end(`${trouble}\n`);
      await this.#succeeds(command);
    };
    return this.#bounded(work, { timeoutMs, isAlert: true });
  }

  /** Pipes `input` through the command. `stop` is another reason to end it. */
  filter(input: Bytes, write: (bytes: Uint8Array) => Promise<void>, stop?: AbortSignal): Promise<void> {
    return this.#bounded(
      async (signal) => {
        for await (const chunk of outputOf((stopped) => this.#start(this.argv!, stopped, 'pipe'), input, signal))
          await write(chunk);
      },
      { stop },
    );
  }

  /** Reports the start of `work`. If that then reports neither a success nor a failure, it has been cut short. */
  async reporting<T>(path: string, work: () => Promise<T>): Promise<T> {
    const { jobId, attempt } = this.#job;
    let reason = 'the file changed, or its commit was interrupted';
    this.#context.report({ kind: 'started', path, jobId, attempt });
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof Superseded)) reason = messageOf(asPostponement(this.#context, error) ?? error);
      throw error;
    } finally {
      if (!this.#hasReportedEnd) this.#context.report({ kind: 'cut short', path, jobId, reason });
    }
  }

  reportSuccess(path: string, effect: Effect = { did: `ran ${this.argv?.[0] ?? 'its module'}` }): void {
    const { jobId } = this.#job;
    const text = this.#printed.trim();
    this.#hasReportedEnd = true;
    if (text) this.#context.report({ kind: 'printed', path, jobId, text });
    this.#context.report({ kind: 'succeeded', path, jobId, durationMs: this.elapsedMs, ...effect });
  }

  /** A command shows a full or read-only share only by its exit code. This throws the cause, if the share has one. */
  async excuse(error: unknown): Promise<void> {
    const { share, rule } = this.#context;
    if (!(error instanceof CommandFailed)) return;
    await assertRoom(share.tree, rule.published.watch).catch((cause: unknown) => {
      throw new PathlockError('WRITE_FAILED', this.describeFailure(error), { hint: '', cause });
    });
  }

  describeFailure(error: unknown): string {
    return describeFailure(error, this.#printed.trim());
  }

  reportFailure(path: string, error: unknown, { isFinal = false } = {}): { failure: string; isLast: boolean } {
    const { jobId, attempt } = this.#job;
    const { config } = this.#context.rule;
    const failure = this.describeFailure(error);
    const isLast = isFinal || attempt >= config.retry.attempts || isHopeless(config, error);
    this.#hasReportedEnd = true;
    this.#context.report({ kind: isLast ? 'failed' : 'retrying', path, jobId, attempt, error: failure });
    return { failure, isLast };
  }

  #bounded<T>(
    work: (signal: AbortSignal) => Promise<T>,
    {
      stop,
      isAlert = false,
      timeoutMs = this.#context.rule.config.timeoutMs,
    }: { stop?: AbortSignal | undefined; isAlert?: boolean; timeoutMs?: number | undefined } = {},
  ): Promise<T> {
    const { limit, shutdown, control } = this.#context;
    return limit(async () => {
      // The wait for room may have been long.
      if (!isAlert) control.postponeIfPaused();
      const ended = linkedController(this.#held.signal, shutdown, stop, this.#job.cancelled);
      const expire = (): void => ended.abort(new Error(`timed out after ${formatDuration(timeoutMs ?? 0)}`));
      const timer = timeoutMs === undefined ? undefined : setTimeout(expire, timeoutMs);
      try {
        ended.signal.throwIfAborted();
        return await this.#watchingPath(() => work(ended.signal));
      } finally {
        clearTimeout(timer);
        ended.unlink();
      }
    });
  }

  /** What a program made of a path that may have been swapped is neither published nor shown. */
  async #watchingPath<T>(work: () => Promise<T>): Promise<T> {
    const isGivenPath = this.argv?.some((word) => placeholdersIn(word).some((name) => name !== 'output')) ?? true;
    if (!this.#watchPath || !isGivenPath) return work();
    const { publishes } = this.#context.rule.config.action;
    const wasNotSwapped = await this.#watchPath();
    const [outcome] = await Promise.allSettled([work()]);
    if ((publishes || outcome.status === 'rejected') && !(await wasNotSwapped())) {
      if (publishes) throw new PathMayHaveBeenSwapped();
      // The error goes into a note in the share, and so must not quote a file that the uploader may not read.
      if (this.#printed)
        this.#context.report({ kind: 'printed', path: this.#values.path!, text: this.#printed.trim() });
      this.#printed = '';
    }
    if (outcome.status === 'rejected') throw outcome.reason;
    return outcome.value;
  }

  async #start(
    argv: string[],
    signal: AbortSignal,
    stdin: 'pipe' | 'ignore',
    { output, env: more }: { output?: string | undefined; env?: Record<string, string> } = {},
  ): Promise<Command> {
    const { name, env, cwd } = this.#context.rule.config;
    const values = { ...this.#values, ...(output !== undefined && { output }) };
    const command = await Command.start(
      argv.map((template) => fillArgument(template, values)),
      {
        stdio: [stdin, 'pipe', 'pipe'],
        cwd,
        signal,
        lease: this.#held,
        env: {
          ...environmentWithoutSecrets(),
          ...env,
          ...more,
          ...heldEnvironment(outerLocks()),
          PATHLOCK_RULE: name,
          PATHLOCK_JOB_ID: this.#job.jobId,
          PATHLOCK_ATTEMPT: String(this.#job.attempt),
          PATHLOCK_MERGED_BYTES: this.#mergedBytes?.toString(),
        },
      },
    );
    this.#printed = '';
    command.stderr?.setEncoding('utf8').on('data', (text: string) => this.#keep(text));
    return command;
  }

  async #succeeds(command: Command): Promise<void> {
    command.stdout?.setEncoding('utf8').on('data', (text: string) => this.#keep(text));
    const status = await command.exited.finally(() => command.hangUp());
    if (status !== 0) throw new CommandFailed(command.program, status);
  }

  #keep(text: string): void {
    this.#printed = (this.#printed + text).slice(-MAX_PRINTED_CHARACTERS);
  }
}
