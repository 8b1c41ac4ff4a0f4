import type { Database } from '../../db/database.js';
import { Claimants, leaseOf } from '../../queue/claimant.js';
import { consume, type ConsumeOptions } from '../../queue/consumer.js';
import { type Job, Postpone, USUAL_KEEP_DONE_MS, USUAL_RETRY } from '../../queue/job.js';
import { checkQueueName } from '../../queue/limits.js';
import { linkedController } from '../../support/async.js';
import { Command, CommandFailed } from '../../support/command/command.js';
import { explain, hasCode, messageOf, PathlockError } from '../../support/errors.js';
import { compactJson } from '../../support/json.js';
import { printableLines } from '../../support/text.js';
import { formatDuration } from '../../support/format-duration.js';
import { MAX_TIMER_MS, now, pause } from '../../support/time.js';
import { withDatabase } from '../database.js';
import type { DatabaseFlags } from '../options.js';
import { note, write } from '../output.js';
import { trapSignals } from '../signals.js';

interface WorkFlags extends DatabaseFlags {
  concurrency: number;
  attempts?: number;
  backoff?: number;
  timeout?: number;
  untilEmpty?: boolean;
  raw?: boolean;
}

const MAX_REASON_CHARACTERS = 2000;
const RECONNECT_MS = 200;

export async function pop(name: string, flags: DatabaseFlags & { timeout?: number | true }): Promise<number> {
  const interrupted = trapSignals().stop;
  const deadline = now() + (flags.timeout === true ? Infinity : (flags.timeout ?? 0));
  for (; ; await pause(RECONNECT_MS, interrupted)) {
    interrupted.throwIfAborted();
    try {
      return await popUntil(deadline, name, flags, interrupted);
    } catch (error) {
      if (!hasCode(error, 'DATABASE_UNREACHABLE') || now() >= deadline) throw error;
    }
  }
}

/** The message is finished only once it has been printed. */
async function popUntil(
  deadline: number,
  name: string,
  flags: DatabaseFlags,
  interrupted: AbortSignal,
): Promise<number> {
  const stop = linkedController(interrupted);
  let timer: NodeJS.Timeout | undefined;
  let popped = false;
  let failure: { error: unknown } | undefined;
  const fail = (error: unknown): void => stop.abort((failure ??= { error }));

  await consumeQueue(name, flags, () => ({
    concurrency: 1,
    retry: USUAL_RETRY,
    stop: stop.signal,
    async handler(job) {
      stop.abort();
      const text = asText(job);
      await write(`${process.stdout.isTTY ? printableLines(text) : text}\n`).catch((error: unknown) => {
        fail(error);
        throw new Postpone('nobody was reading the output of pop', 0);
      });
      popped = true;
    },
    onIdle() {
      if (deadline - now() <= MAX_TIMER_MS) timer ??= setTimeout(() => stop.abort(), Math.max(deadline - now(), 0));
    },
    onError: fail,
  })).finally(() => clearTimeout(timer));
  // Trying again would print a second message.
  if (failure && popped && hasCode(failure.error, 'DATABASE_UNREACHABLE')) throw notFinished(failure.error);
  if (failure) throw failure.error;
  if (!popped) interrupted.throwIfAborted();
  return popped ? 0 : 1;
}

function notFinished(cause: Error): PathlockError {
  const hint = 'It may be delivered again.';
  return new PathlockError('OUTCOME_UNKNOWN', `the message was printed, but: ${cause.message}`, { hint, cause });
}

export async function work(name: string, argv: string[], flags: WorkFlags): Promise<number> {
  const signals = trapSignals();
  const attempts = flags.attempts ?? USUAL_RETRY.attempts;
  /** The messages whose latest attempt here has failed. */
  const failed = new Set<number>();
  const stop = linkedController(signals.stop);
  await consumeQueue(name, flags, (database, claimants) => ({
    concurrency: flags.concurrency,
    retry: { attempts, backoff: flags.backoff ?? USUAL_RETRY.backoff },
    stop: stop.signal,
    async handler(job) {
      try {
        const text = asText(job);
        const input = flags.raw || text.endsWith('\n') ? text : `${text}\n`;
        await runCommand(argv, { ...job, message: input }, database, claimants, {
          hurry: signals.hurry,
          timeoutMs: flags.timeout,
        });
        failed.delete(job.id);
      } catch (error) {
        if (hasCode(error, 'CANNOT_RUN')) stop.abort(error);
        if (hasCode(error, 'CANNOT_RUN') || signals.hurry.aborted) throw new Postpone(messageOf(error), 0);
        if (flags.untilEmpty) failed.add(job.id);
        note(`message ${job.id}, attempt ${job.attempt}: ${messageOf(error).split('\n')[0]}`);
        throw error;
      }
    },
    onIdle: flags.untilEmpty ? () => stop.abort() : undefined,
    onError: (error) => note(explain(error)),
  }));
  if (hasCode(stop.signal.reason, 'CANNOT_RUN')) throw stop.signal.reason;
  return failed.size > 0 ? 1 : 0;
}

/** The command does not outlive its claim. The end of its stderr becomes the reason for a failure. */
async function runCommand(
  argv: string[],
  job: Job<string>,
  { leaseMs }: Database,
  claimants: Claimants,
  { hurry, timeoutMs }: { hurry: AbortSignal; timeoutMs: number | undefined },
): Promise<void> {
  const lease = leaseOf(await claimants.get(), leaseMs);
  const ended = linkedController(job.signal, hurry);
  const expire = (): void => ended.abort(new Error(`timed out after ${formatDuration(timeoutMs!)}`));
  const timer = timeoutMs && timeoutMs <= MAX_TIMER_MS ? setTimeout(expire, timeoutMs) : undefined;
  try {
    const command = await Command.start(argv, {
      stdio: ['pipe', 'inherit', 'pipe'],
      env: { ...process.env, PATHLOCK_JOB_ID: String(job.id), PATHLOCK_ATTEMPT: String(job.attempt) },
      signal: ended.signal,
      lease,
    });
    let printed = '';
    command.stdin?.end(job.message);
    command.stderr?.on('data', (chunk: Buffer) => {
      // The command waits for a slow reader. Once it has exited, no more than a pipe holds is left to come.
      if (!command.hasExited) command.stderr?.pause();
      process.stderr.write(chunk, () => command.stderr?.resume());
      printed = (printed + chunk.toString()).slice(-MAX_REASON_CHARACTERS);
    });
    const status = await command.exited.finally(() => (command.stderr?.resume(), command.hangUp()));
    if (status === 0) return;
    throw new Error(`${new CommandFailed(argv[0]!, status).message}\n${printed}`.trim());
  } finally {
    clearTimeout(timer);
    ended.unlink();
  }
}

function consumeQueue(
  name: string,
  flags: DatabaseFlags,
  options: (database: Database, claimants: Claimants) => Omit<ConsumeOptions, 'keepDoneMs'>,
): Promise<void> {
  checkQueueName(name);
  return withDatabase(flags, async (database) => {
    const claimants = new Claimants(database);
    // An outage before any work has been done is the caller's to know of.
    await claimants.get();
    await consume(database, claimants, name, {
      ...options(database, claimants),
      keepDoneMs: USUAL_KEEP_DONE_MS,
    }).finally(() => claimants.close());
  });
}

function asText({ message, json }: Job): string {
  return typeof message === 'string' ? message : compactJson(json);
}
