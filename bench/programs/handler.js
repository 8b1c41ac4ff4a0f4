// The work of the agent benchmark: the same for pathlock's rule and for the baseline.
import fs from 'node:fs';

export default function handle({ path }) {
  fs.readFileSync(path);
}
