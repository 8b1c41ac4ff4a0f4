import { execFile } from 'node:child_process';
import type { Log } from './log.js';

/** Tells systemd how the agent is doing, when it runs under `Type=notify`. Node has no datagram Unix sockets. */
export class Systemd {
  readonly #log: Log;
  readonly #watchdog: NodeJS.Timeout | undefined;
  #sent = Promise.resolve();

  constructor(log: Log) {
    this.#log = log;
    const everyMs = Number(process.env.WATCHDOG_USEC) / 1000 / 3;
    if (everyMs > 0) this.#watchdog = setInterval(() => void this.notify('WATCHDOG=1'), everyMs).unref();
  }

  /** In order, and without `--no-block`: systemd has to find the sender alive to know which unit it belongs to. */
  notify(assignment: string): Promise<void> {
    if (!process.env.NOTIFY_SOCKET) return this.#sent;
    const send = (resolve: () => void): void =>
      void execFile('systemd-notify', [assignment], (error) => {
        if (error) this.#log.write('warn', 'systemd.unreachable', `cannot notify systemd: ${error.message}`);
        resolve();
      });
    return (this.#sent = this.#sent.then(() => new Promise(send)));
  }

  close(): Promise<void> {
    clearInterval(this.#watchdog);
    return this.#sent;
  }
}
