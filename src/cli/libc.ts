import type koffi from 'koffi';

/** For the few system calls that Node lacks. It rejects where the optional package koffi is not installed. */
export async function loadLibc(): Promise<ReturnType<typeof koffi.load>> {
  return (await import('koffi')).default.load(null);
}
