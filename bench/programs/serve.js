import readline from 'node:readline';

export const setup = JSON.parse(process.argv[2]);

/** Answers each line of stdin with what `handle` makes of it. */
export async function serve(handle) {
  for await (const line of readline.createInterface(process.stdin))
    console.log(JSON.stringify((await handle(JSON.parse(line))) ?? null));
}

/** Keeps `callers` calls of `work` going for `ms`. */
export async function hammer({ callers, ms }, work) {
  const latencies = [];
  const started = performance.now();
  const caller = async () => {
    for (let before = performance.now(), after; before < started + ms; before = after) {
      await work();
      latencies.push((after = performance.now()) - before);
    }
  };
  await Promise.all(Array.from({ length: callers }, caller));
  const step = Math.ceil(latencies.length / 20_000);
  return {
    count: latencies.length,
    rate: (1000 * latencies.length) / (performance.now() - started),
    latencies: latencies.filter((_, index) => index % step === 0),
  };
}
