import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { endsWithin, ignore } from '../support/async.js';
import { hasTerminal } from '../support/command/process-tree.js';

const WITNESS_MS = 100;

/**
 * Tells Ctrl-C from `kill -INT`. The terminal sends the first to our whole process group, command included, and only the
 * second is ours to pass on. Node does not say who sent a signal, so a helper process in the same group shows which it was.
 */
export class Keyboard {
  #witness = startWitness();

  async sentLastSignal(): Promise<boolean> {
    const witness = this.#witness;
    if (!witness || !(await endsWithin(WITNESS_MS, witness))) return false;
    if (this.#witness === witness) this.#witness = startWitness();
    return true;
  }
}

/** It ends with an interrupt, or with us. */
function startWitness(): Promise<unknown> | undefined {
  if (!hasTerminal()) return undefined;
  const witness = spawn('/bin/sh', ['-c', "trap 'exit 0' INT QUIT; read -r _"], {
    stdio: ['pipe', 'ignore', 'ignore'],
  });
  witness.unref();
  return once(witness, 'exit').catch(ignore);
}
