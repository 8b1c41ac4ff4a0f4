/** Threads that a hung mount holds in the kernel. Node cannot exit while there is one, except by a signal. */
export const stuckThreads = new Set<object>();
