import { isUtf8 } from 'node:buffer';
import fs from 'node:fs';
import { CommanderError } from 'commander';
import { CommandFailed } from '../support/command/command.js';
import { adoptLauncherNotes } from '../support/command/inheritance.js';
import { ignoring, isErrno } from '../support/errno.js';
import { exitCodes, invalidArgument, PathlockError } from '../support/errors.js';
import { startThreadPool, stuckCalls } from '../support/thread-pool.js';
import { hidePasswords, printable, printableLines } from '../support/text.js';
import { buildProgram } from './program.js';
import { Interrupted } from './signals.js';

const INTERNAL_ERROR = 70;
/** A daemon may have several shares, and has to go on with the rest while some of them hang. */
const [COMMAND_THREADS, DAEMON_THREADS] = [12, 128];
/** How long leftovers, such as a rule module's timers, may keep a finished command from exiting. */
const LINGER_MS = 500;

async function main(): Promise<void> {
  try {
    adoptLauncherNotes();
    startThreadPool(['agent', 'serve'].includes(process.argv[2] ?? '') ? DAEMON_THREADS : COMMAND_THREADS);
    refuseMangledArguments();
    if (process.pid === 1) await (await import('./orphans.js')).collectOrphans();
    await buildProgram(process.argv[2]).parseAsync();
  } catch (error) {
    process.exitCode = report(error);
    if (error instanceof CommanderError && error.exitCode !== 0 && process.argv[2] === 'lock')
      await (await import('./lock/lock-descriptor.js')).stopScriptAfterMistake(process.argv.slice(3));
  }
  if (stuckCalls.size > 0) setTimeout(exitInSpiteOfStuckCalls, LINGER_MS);
  else setTimeout(exitOnceFlushed, LINGER_MS).unref();
}

/** Node has replaced whatever is not UTF-8, so such an argument would name another file. */
function refuseMangledArguments(): void {
  const mangled = process.argv.find((argument) => argument.includes('\ufffd'));
  if (
    mangled === undefined ||
    isUtf8(ignoring(['ENOENT'], () => fs.readFileSync('/proc/self/cmdline')) ?? new Uint8Array())
  )
    return;
  throw invalidArgument(
    `the argument ${mangled} is not UTF-8`,
    'If it names a file, rename that, for instance with convmv. A command can get such bytes in a variable.',
  );
}

function report(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : exitCodes.INVALID_ARGUMENT;
  if (error instanceof Interrupted) return error.status;
  if (isErrno(error, 'EPIPE')) return new Interrupted('SIGPIPE').status;
  if (!(error instanceof PathlockError)) {
    console.error(
      `pathlock: internal error: ${printableLines(hidePasswords(error instanceof Error ? (error.stack ?? '') : String(error)))}`,
    );
    return INTERNAL_ERROR;
  }
  const message = 'mistakes' in error ? printableLines(error.message) : `pathlock: ${printable(error.message)}`;
  console.error(`${message}\n  ${printable(error.hint)}`);
  return error instanceof CommandFailed ? error.status : exitCodes[error.code];
}

function exitOnceFlushed(): void {
  process.stdout.write('', () => process.stderr.write('', () => process.exit()));
}

function exitInSpiteOfStuckCalls(): void {
  if (stuckCalls.size > 0) process.kill(process.pid, 'SIGKILL');
  exitOnceFlushed();
}

void main();
