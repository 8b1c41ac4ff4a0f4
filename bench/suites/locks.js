import { FIRST_RELEASE } from '../bench.js';
import { contest, PEERS } from '../contest.js';

export default function locks(bench) {
  const work = { processes: 3, callers: 64, files: 100_000, lockOnly: true };
  return contest(bench, 'Lock and release, 100,000 paths, 3 processes x 64 callers', {
    ...work,
    contenders: ['pathlock', FIRST_RELEASE, ...PEERS],
  });
}
