import fs from 'node:fs';
import { PROJECT } from './child.js';

/** The fenced blocks of one language in one of the project's pages. */
export function codeBlocks(page, language) {
  const text = fs.readFileSync(`${PROJECT}/${page}`, 'utf8');
  return [...text.matchAll(/^```(\w+)\n(.*?)^```/gms)]
    .filter((block) => block[1] === language)
    .map((block) => block[2]);
}
