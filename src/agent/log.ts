import fs from 'node:fs';
import { hostname } from 'node:os';
import winston from 'winston';
import { hidePasswords, printable, printableLines, withoutPasswords } from '../support/text.js';

export type Level = 'error' | 'warn' | 'info' | 'debug';

export interface LogFields {
  rule?: string | undefined;
  path?: string | undefined;
  /** The same id that the rule's command gets. */
  jobId?: string | undefined;
  attempt?: number;
  durationMs?: number;
  /** Where a file or its content went. */
  to?: string | undefined;
  /** More lines, such as what a command printed. */
  detail?: string | undefined;
}

const JOURNAL_PRIORITIES: Record<string, number> = { error: 3, warn: 4, info: 6, debug: 7 };
const COLOURS: Record<string, number> = { error: 31, warn: 33, debug: 2 };

/** Logs to stderr: readable on a terminal, and otherwise a JSON object a line, with its priority for the journal. */
export class Log {
  readonly #logger: winston.Logger;
  readonly #host = hostname();

  constructor(level: string) {
    const render = process.stderr.isTTY ? forPeople : isJournal() ? forJournal : asJson;
    this.#logger = winston.createLogger({
      level,
      format: winston.format.printf(render),
      transports: [new winston.transports.Stream({ stream: process.stderr, eol: '\n' })],
    });
  }

  set level(level: string) {
    this.#logger.level = level;
  }

  /** Programs select lines by `event`, so an event keeps its name. The message is for people, and may change. */
  write(level: Level, event: `${string}.${string}`, message: string, fields?: LogFields): void {
    // winston would format a line before it drops it.
    if (this.#logger.isLevelEnabled(level)) this.#logger.log({ level, message, event, host: this.#host, ...fields });
  }
}

function asJson({ level, message, ...fields }: winston.Logform.TransformableInfo): string {
  // JSON escapes only the first 32 control characters. A log is often read on a terminal all the same.
  return printable(JSON.stringify({ time: new Date().toISOString(), level, message, ...fields }, withoutPasswords));
}

function forJournal(info: winston.Logform.TransformableInfo): string {
  return `<${JOURNAL_PRIORITIES[info.level]}>${asJson(info)}`;
}

function forPeople({ level, message, rule, path, detail }: winston.Logform.TransformableInfo): string {
  const colour = process.stderr.hasColors() ? COLOURS[level] : undefined;
  const label = colour ? `\x1b[${colour}m${level.padEnd(5)}\x1b[0m` : level.padEnd(5);
  const text = printable(
    [rule && `[${rule as string}]`, path && `${path as string}:`, message].filter(Boolean).join(' '),
  );
  const more = typeof detail === 'string' ? `\n${printableLines(detail).replace(/^/gm, '    ')}` : '';
  // The line starts by clearing the progress line of --once.
  return `\r\x1b[K${new Date().toTimeString().slice(0, 8)} ${label} ${hidePasswords(text + more)}`;
}

/** As systemd.exec(5) has it: the variable may be inherited by a process whose stderr goes elsewhere. */
function isJournal(): boolean {
  const { dev, ino } = fs.fstatSync(2);
  return process.env.JOURNAL_STREAM === `${dev}:${ino}`;
}
