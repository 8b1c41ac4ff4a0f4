import { z } from 'zod';
import { type EditOptions, refuseOverSize } from '../../files/edit.js';
import { MAX_FILES } from '../../files/edit-all.js';
import { etagOf, listsEtag, preconditionFor, readInto } from '../../files/etag.js';
import { moveFile, removeFile } from '../../files/move-remove.js';
import type { OpenShare } from '../../files/open-share.js';
import { Spool } from '../../files/spool.js';
import { toText } from '../../library/formats.js';
import { parseKeepingNumbers } from '../../support/json.js';
import { type Exchange, JSON_TYPE, jsonReply, NO_CONTENT, type Reply } from '../exchange.js';
import { changeJson, PATCHERS } from '../json-patch.js';
import { IN_MEMORY_BYTES, LIMITS } from '../limits.js';
import { notFound, Problem } from '../problems.js';
import type { ApiServices, Route } from '../route.js';

export const BYTES_TYPE = { 'content-type': 'application/octet-stream' };
export const severalPaths = z.strictObject({ paths: z.array(z.string()).min(1).max(MAX_FILES) });
const fromAndTo = z.strictObject({ from: z.string(), to: z.string() });

const query = ['timeout'];
const url = '/v1/files/*';

export const fileRoutes: Route[] = [
  { method: 'GET', url, answer: read },
  { method: 'HEAD', url, answer: read },
  { method: 'PUT', url, query, answer: (exchange, services) => store('replace', exchange, services) },
  { method: 'POST', url, query, answer: (exchange, services) => store('append', exchange, services) },
  { method: 'PATCH', url, query, answer: patch },
  { method: 'DELETE', url, query, answer: remove },
  { method: 'POST', url: '/v1/reads', query, answer: readSeveral },
  { method: 'POST', url: '/v1/moves', query, answer: move },
];

async function read(exchange: Exchange, { shares }: ApiServices): Promise<Reply> {
  const { share, given } = await shares.find(exchange.path);
  const body = new Spool(IN_MEMORY_BYTES);
  try {
    const etag = await exchange.underLocks(() => readInto(share, given, body));
    if (etag === undefined) throw notFound(given);
    if (!listsEtag(exchange.header('if-none-match') ?? '', etag))
      return { status: 200, headers: { ...BYTES_TYPE, etag }, body };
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
  const body = new Spool(IN_MEMORY_BYTES);
  try {
    await exchange.readInto(body);
    await conditionally(exchange, given, (options) => share.editor.edit(given, body.asChange(kind), options));
    return kind === 'append' ? NO_CONTENT : { status: 204, headers: { etag: await etagOf(body.chunks()) } };
  } finally {
    await body.clear();
  }
}

async function patch(exchange: Exchange, { shares }: ApiServices): Promise<Reply> {
  const { share, given } = await shares.find(exchange.path);
  const patcher = PATCHERS.get(exchange.header('content-type')?.split(';')[0]!.trim().toLowerCase() ?? '');
  if (!patcher) {
    const hint = `Set Content-Type to ${[...PATCHERS.keys()].join(' or ')}.`;
    throw new Problem(415, 'INVALID_ARGUMENT', 'the request does not say which kind of patch it is', hint);
  }
  const value = await exchange.json(parseKeepingNumbers);
  let body: Buffer = Buffer.alloc(0);
  const apply = (current: Buffer | undefined): Buffer =>
    (body = changeJson(current, given, (document) => patcher(document, value)));
  await conditionally(exchange, given, (options) =>
    share.editor.edit(given, { kind: 'transform', apply, maxBytes: LIMITS.wholeBytes }, options),
  );
  return { status: 200, headers: { ...JSON_TYPE, etag: await etagOf([body]) }, body };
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
  return jsonReply({ texts: contents.map((bytes, index) => (bytes ? toText(bytes, paths[index]!) : null)) });
}

async function move(exchange: Exchange, { shares }: ApiServices): Promise<Reply> {
  const { from, to } = await exchange.jsonOf(fromAndTo);
  const { share, paths } = await shares.findAll([from, to]);
  await exchange.underLocks((options) => moveFile(share, paths[0]!, paths[1]!, options));
  return NO_CONTENT;
}

export async function refuseTooMuchText({ io }: OpenShare, paths: string[]): Promise<void> {
  const stats = await Promise.all(paths.map(async (path) => io.call('statAtPath', await io.call('locate', path))));
  const bytes = stats.reduce((sum, stat) => sum + (stat?.size ?? 0), 0);
  refuseOverSize(paths.length > 1 ? `${paths[0]} with the other files` : paths[0]!, bytes, LIMITS.wholeBytes);
}

function conditionally<T>(exchange: Exchange, path: string, edit: (options: EditOptions) => Promise<T>): Promise<T> {
  const conditions = { ifMatch: exchange.header('if-match'), ifNoneMatch: exchange.header('if-none-match') };
  return exchange.underLocks((options) => edit({ ...options, precondition: preconditionFor(path, conditions) }));
}
