import { InvalidArgumentError } from 'commander';
import { DURATION_HINT, parseDuration } from '../support/time.js';

export interface DatabaseFlags {
  database?: string;
  config?: string;
}

/** Seconds, as flock takes them, or a duration with a unit. Gives milliseconds. */
export function seconds(text: string): number {
  const ms = text.trim() !== '' && Number(text) >= 0 ? Number(text) * 1000 : parseDuration(text);
  if (ms === undefined) throw new InvalidArgumentError('Give seconds, such as 0.5, or a duration, such as 2m.');
  return ms;
}

export function duration(text: string): number {
  const ms = parseDuration(text);
  if (ms === undefined) throw new InvalidArgumentError(DURATION_HINT);
  return ms;
}

export function integer(least: number, max: number): (text: string) => number {
  return (text) => {
    if (/^\s*\+?\d+\s*$/.test(text) && Number(text) >= least && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${least} to ${max}.`);
  };
}
