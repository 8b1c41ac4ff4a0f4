import { hash } from 'node:crypto';

/** Milliseconds on a clock that all processes of this machine share. */
export const clock = () => Number(process.hrtime.bigint() / 1000n) / 1000;

const digestOf = (text) => hash('md5', text, 'base64');

/** Runs an append of a unique line, and describes it for the checker. */
export async function observeAppend(file, value, append) {
  const start = clock();
  const error = await append(file, `${value}\n`).then(
    () => undefined,
    (error) => (error.hint ? error : Promise.reject(error)),
  );
  const outcome = !error ? 'acknowledged' : error.code === 'OUTCOME_UNKNOWN' ? 'unknown' : 'refused';
  return { file, value, outcome, start, end: clock(), why: error && `${error.message} (${error.cause?.message})` };
}

/** Runs an append of one line to several files as one commit, and describes it for each of them. */
export async function observeAppendToAll(files, value, appendToAll) {
  const event = await observeAppend(files, `all.${value}`, appendToAll);
  return files.map((file) => ({ ...event, file, files }));
}

export async function observeRead(file, read) {
  const start = clock();
  const text = (await read(file)) ?? '';
  return { file, outcome: 'read', start, length: text.length, digest: digestOf(text) };
}

/**
 * Judges a history against what the files hold in the end. A value that the history does not mention was in flight when
 * its process died, and may be there once or not at all.
 */
export function check(history, contentOf) {
  const verdict = {
    acknowledged: 0,
    refused: 0,
    unknown: 0,
    read: 0,
    lost: 0,
    doubled: 0,
    ghosts: 0,
    misordered: 0,
    torn: 0,
    stale: 0,
    halves: 0,
  };
  const byFile = new Map();
  for (const event of history) (byFile.get(event.file) ?? byFile.set(event.file, []).get(event.file)).push(event);
  for (const [file, events] of byFile) checkFile(events, contentOf(file) ?? '', verdict);
  // This also covers the commits of writers that died, which no history mentions.
  for (const files of new Set(history.flatMap(({ files }) => (files ? JSON.stringify(files) : [])))) {
    const shared = JSON.parse(files).map(
      (file) =>
        contentOf(file)
          ?.match(/^all\..*$/gm)
          ?.join() ?? '',
    );
    if (new Set(shared).size > 1) verdict.halves++;
  }
  return verdict;
}

export function violationsIn({ lost, doubled, ghosts, misordered, torn, stale, halves }) {
  return Object.fromEntries(
    Object.entries({ lost, doubled, ghosts, misordered, torn, stale, halves }).filter(([, count]) => count > 0),
  );
}

function checkFile(events, content, verdict) {
  const endOf = new Map();
  let offset = 0;
  for (const value of content.split('\n').slice(0, -1)) {
    if (endOf.has(value)) verdict.doubled++;
    endOf.set(value, (offset += value.length + 1));
  }
  if (offset !== content.length) verdict.torn++;

  for (const { outcome, value } of events) {
    verdict[outcome]++;
    if (outcome === 'acknowledged' && !endOf.has(value)) verdict.lost++;
    if (outcome === 'refused' && endOf.has(value)) verdict.ghosts++;
  }
  const landed = events
    .filter(({ outcome, value }) => outcome === 'acknowledged' && endOf.has(value))
    .sort((a, b) => endOf.get(a.value) - endOf.get(b.value));
  let latestStart = 0;
  for (const { start, end } of landed) {
    if (end < latestStart) verdict.misordered++;
    latestStart = Math.max(latestStart, start);
  }

  // A read is whole if it is a version that the file went through, and fresh if it has all that was acknowledged before.
  for (const { start, length, digest } of events.filter(({ outcome }) => outcome === 'read')) {
    if (digestOf(content.slice(0, length)) !== digest || (length > 0 && content[length - 1] !== '\n')) verdict.torn++;
    else if (landed.some(({ value, end }) => end < start && endOf.get(value) > length)) verdict.stale++;
  }
}
