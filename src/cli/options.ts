import { InvalidArgumentError } from 'commander';
import { DURATION_HINT, parseDuration, parseSeconds, SECONDS_HINT } from '../support/time.js';

export interface DatabaseFlags {
  database?: string;
  config?: string;
}

export function seconds(text: string): number {
  const ms = parseSeconds(text);
  if (ms === undefined) throw new InvalidArgumentError(SECONDS_HINT);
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

export const messageId = integer(1, Number.MAX_SAFE_INTEGER);
