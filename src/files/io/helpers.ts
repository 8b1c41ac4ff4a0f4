import { MessageChannel, type MessagePort, receiveMessageOnPort } from 'node:worker_threads';
import type { Started } from './phases.js';
import { newSharedFlag, raiseFlag } from './shared-buffer.js';
import type { Batch, Replies } from './thread.js';
import { newThread } from './threads.js';

// On NFS, an operation spends its time waiting for one answer after another. A helper is a further thread
// that an I/O thread hands a step to, so that the two wait at the same time.

/** A helper is busy until it has loaded, and from each batch until its reply. */
export const [BUSY, IDLE, ENDED] = [0, 1, 2];

/** What a helper and its I/O thread each have of the other. */
export interface HelperLink {
  port: MessagePort;
  state: Int32Array;
}

const HELPERS = 2;

export class Helpers {
  readonly #free = Array.from({ length: HELPERS }, startHelper);

  /** A helper that has ended in the middle of a step is not among the free ones. */
  get areReady(): boolean {
    return this.#free.length === HELPERS && this.#free.every(({ state }) => Atomics.load(state, 0) === IDLE);
  }

  /** Needs a free helper. The result has to be asked for exactly once. */
  send(batch: Batch): Started<Replies> {
    const helper = this.#free.pop()!;
    const { port, state } = helper;
    Atomics.compareExchange(state, 0, IDLE, BUSY);
    port.postMessage(batch);
    const isDone = (): boolean => Atomics.load(state, 0) !== BUSY;
    const result = (): Replies => {
      while (!isDone()) Atomics.wait(state, 0, BUSY);
      const reply = receiveMessageOnPort(port);
      if (!reply) throw new Error('a helper thread has ended');
      this.#free.push(helper);
      return reply.message as Replies;
    };
    return { isDone, result };
  }
}

function startHelper(): HelperLink {
  const { port1, port2 } = new MessageChannel();
  const link = { port: port1, state: newSharedFlag() };
  // Without both helpers, the I/O thread takes all steps in turn.
  newThread({ workerData: { ...link, port: port2 }, transferList: [port2] }).on('error', () =>
    raiseFlag(link.state, ENDED),
  );
  return link;
}
