import { FIRST_RELEASE } from '../bench.js';
import { CEILINGS, contest, PEERS } from '../contest.js';

export const WORK = {
  hot: ['One hot file, 3 processes x 16 callers', { processes: 3, callers: 16, files: 1 }],
  spread: ['1,000 files at random, 3 processes x 16 callers', { processes: 3, callers: 16, files: 1000 }],
  single: ['One caller, one file', { processes: 1, callers: 1, files: 1 }],
  turns: ['One file, 3 processes x 1 caller', { processes: 3, callers: 1, files: 1 }],
};

export default async function updates(bench, only) {
  for (const [name, [title, work]] of Object.entries(WORK)) {
    if (!only || only === name)
      await contest(bench, title, { ...work, contenders: ['pathlock', FIRST_RELEASE, ...PEERS, ...CEILINGS] });
  }
}
