import { z } from 'zod';
import { type Change, type EditOptions, refuseOverSize } from '../../files/edit.js';
import { MAX_FILES } from '../../files/edit-all.js';
import { conditionError, etagOf, failedCondition, preconditionFor, readInto } from '../../files/etag.js';
import { statAtPath } from '../../files/lookups.js';
import { moveFile, removeFile } from '../../files/move-remove.js';
import type { OpenShare } from '../../files/open-share.js';
import { Spool } from '../../files/spool.js';
import { toText } from '../../library/formats.js';
import { type Exchange, JSON_TYPE, NO_CONTENT, type Reply } from '../exchange.js';
import { runTask } from '../json/run-task.js';
import type { ChangeKind } from '../json/tasks.js';
import { IN_MEMORY_BYTES, LIMITS } from '../limits.js';
import { notFound, Problem } from '../problems.js';
import type { ApiServices, Route } from '../route.js';
import type { ServedPath } from '../served-shares.js';

export const BYTES_TYPE = { 'content-type': 'application/octet-stream' };
export const severalPaths = z.strictObject({ paths: z.array(z.string()).min(1).max(MAX_FILES) });
const fromAndTo = z.strictObject({ from: z.string(), to: z.string() });

const query = ['timeout'];
const file = { url: '/v1/files/*', isConditional: true } as const;

const PATCH_KINDS = new Map<string, ChangeKind>([
  ['application/merge-patch+json', 'merge'],
  ['application/json-patch+json', 'operations'],
]);

export const fileRoutes: Route[] = [
  { method: 'GET', ...file, answer: read },
  { method: 'HEAD', ...file, answer: read },
  { method: 'PUT', ...file, query, answer: (exchange, services) => store('replace', exchange, services) },
  { method: 'POST', ...file, query, answer: (exchange, services) => store('append', exchange, services) },
  { method: 'PATCH', ...file, query, answer: patch },
  { method: 'DELETE', ...file, query, answer: remove },
  { method: 'POST', url: '/v1/reads', query, answer: readSeveral },
  { method: 'POST', url: '/v1/moves', query, answer: move },
];

async function read(exchange: Exchange, { shares }: ApiServices): Promise<Reply> {
  const { share, given } = await shares.find(exchange.path);
  const body = new Spool(IN_MEMORY_BYTES);
  try {
    const version = await exchange.underLocks(() => readInto(share, given, body));
    if (!version) throw notFound(given);
    const [{ etag }, failed] = [version, failedCondition(exchange.conditions, version)];
    if (!failed) return { status: 200, headers: { ...BYTES_TYPE, etag }, body };
    if (failed !== 'ifNoneMatch') throw conditionError(given, failed, true);
    await body.clear();
    return { status: 304, headers: { etag } };
  } catch (error) {
    await body.clear();
    throw error;
  }
}

/** The body is read to its end first, so that a slow client holds no lock, and one that is cut off writes nothing. */
async function store(kind: 'replace' | 'append', exchange: Exchange, { shares }: ApiServices): Promise<Reply> {
  const { share, given } = await shares.find(exchange.path);
  if (patchKindOf(exchange))
    throw new Problem(
      415,
      'INVALID_ARGUMENT',
      'the body is a patch, and not content',
      'Send it with the method PATCH.',
    );
  const body = new Spool(IN_MEMORY_BYTES);
  try {
    await exchange.readInto(body);
    // A pipeline whose first command has failed looks just like this.
    if (kind === 'replace' && body.size === 0 && exchange.header('content-length') === undefined)
      throw new Problem(411, 'INVALID_ARGUMENT', 'the body is empty', 'To empty the file, send Content-Length: 0.');
    const status = (await changeFile(exchange, { share, given }, body.asChange(kind))) === 'created' ? 201 : 204;
    return kind === 'append' ? { status } : { status, headers: { etag: await etagOf(body.chunks()) } };
  } finally {
    await body.clear();
  }
}

async function patch(exchange: Exchange, { shares }: ApiServices): Promise<Reply> {
  const { share, given } = await shares.find(exchange.path);
  const kind = patchKindOf(exchange);
  if (!kind) {
    const types = [...PATCH_KINDS.keys()];
    const [hint, headers] = [`Set Content-Type to ${types.join(' or ')}.`, { 'accept-patch': types.join(', ') }];
    throw new Problem(415, 'INVALID_ARGUMENT', 'the request does not say which kind of patch it is', hint, headers);
  }
  const { signal } = exchange.connection;
  const change = { kind, body: await exchange.jsonBytes() };
  const mayGrow = await runTask('checkPatch', change, { signal });
  let result: Uint8Array | Promise<Uint8Array> = new Uint8Array();
  const apply = (content: Buffer | undefined): Uint8Array | Promise<Uint8Array> =>
    (result = runTask('change', { ...change, content, path: given }, { signal, mayGrow }));
  const outcome = await changeFile(
    exchange,
    { share, given },
    { kind: 'transform', apply, maxBytes: LIMITS.wholeBytes },
  );
  const body = await Promise.resolve(result);
  return { status: outcome === 'created' ? 201 : 200, headers: { ...JSON_TYPE, etag: await etagOf([body]) }, body };
}

function patchKindOf(exchange: Exchange): ChangeKind | undefined {
  return PATCH_KINDS.get(exchange.header('content-type')?.split(';')[0]!.trim().toLowerCase() ?? '');
}

async function remove(exchange: Exchange, { shares }: ApiServices): Promise<Reply> {
  const { share, given } = await shares.find(exchange.path);
  if (await conditionally(exchange, given, (options) => removeFile(share, given, options))) return NO_CONTENT;
  throw notFound(given);
}

async function readSeveral(exchange: Exchange, { shares }: ApiServices): Promise<Reply> {
  const { share, paths } = await shares.findAll((await exchange.jsonOf(severalPaths)).paths);
  await refuseTooMuchText(share, paths);
  const contents = await exchange.underLocks((options) => share.readAll(paths, options));
  return textsReply(
    exchange,
    contents.map((bytes, index) => bytes && toText(bytes, paths[index]!)),
  );
}

export async function textsReply({ connection }: Exchange, texts: (string | undefined)[]): Promise<Reply> {
  return { status: 200, headers: JSON_TYPE, body: await runTask('showTexts', texts, connection) };
}

async function move(exchange: Exchange, { shares }: ApiServices): Promise<Reply> {
  const { from, to } = await exchange.jsonOf(fromAndTo);
  const { share, paths } = await shares.findAll([from, to]);
  await exchange.underLocks((options) => moveFile(share, paths[0]!, paths[1]!, options));
  return NO_CONTENT;
}

export async function refuseTooMuchText({ tree }: OpenShare, paths: string[]): Promise<void> {
  const stats = await Promise.all(paths.map(async (path) => statAtPath(tree, await tree.locate(path))));
  const bytes = stats.reduce((sum, stat) => sum + (stat?.size ?? 0), 0);
  refuseOverSize(paths.length > 1 ? `${paths[0]} with the other files` : paths[0]!, bytes, LIMITS.wholeBytes);
}

async function changeFile(
  exchange: Exchange,
  { share, given }: ServedPath,
  change: Change,
): Promise<'created' | 'changed'> {
  let existed = true;
  const onApply = (exists: boolean): void => void (existed = exists);
  await conditionally(exchange, given, (options) => share.editor.edit(given, change, { ...options, onApply }));
  return existed ? 'changed' : 'created';
}

function conditionally<T>(exchange: Exchange, path: string, edit: (options: EditOptions) => Promise<T>): Promise<T> {
  const precondition = preconditionFor(path, exchange.conditions);
  return exchange.underLocks((options) => edit({ ...options, precondition }));
}
