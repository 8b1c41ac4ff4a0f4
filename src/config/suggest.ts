import { closest, distance } from 'fastest-levenshtein';

const MAX_LISTED = 30;

/** Ends a sentence about a wrong word with the nearest right one, or with all of them. */
export function suggest(wrong: string, right: readonly string[]): string {
  const lower = right.map((word) => word.toLowerCase());
  const nearest = closest(wrong.toLowerCase(), lower);
  const isNear =
    distance(wrong.toLowerCase(), nearest) <= Math.max(2, wrong.length / 3) ||
    wrong.toLowerCase().startsWith(nearest) ||
    (wrong.length > 2 && nearest.startsWith(wrong.toLowerCase()));
  const more = right.length > MAX_LISTED ? ` and ${right.length - MAX_LISTED} more` : '';
  return isNear
    ? `Did you mean ${right[lower.indexOf(nearest)]}?`
    : `Choose from ${right.slice(0, MAX_LISTED).join(', ')}${more}.`;
}
