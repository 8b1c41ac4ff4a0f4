import fs from 'node:fs';
import http from 'node:http';
import { text } from 'node:stream/consumers';
import { Validator } from '@seriousme/openapi-schema-validator';
import Ajv from 'ajv/dist/2020.js';
import { expect } from 'vitest';
import { parse } from 'yaml';
import { PROJECT } from './child.js';

export const OPENAPI = JSON.parse(JSON.stringify(parse(fs.readFileSync(`${PROJECT}/docs/openapi.yaml`, 'utf8'))));
export const { paths: PATHS } = new Validator().resolveRefs({ specification: structuredClone(OPENAPI) });
const ajv = new Ajv({ strict: false });

/** One connection to a server. Every answer that it gets is held against the OpenAPI document. */
export function connect(world, socketPath = `${world.top}/api.sock`) {
  const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
  world.defer(() => agent.destroy());
  const call = async (method, path, body, headers = {}) => {
    const response = await new Promise((resolve, reject) => {
      const request = http.request({ socketPath, agent, method, path, headers }, resolve).on('error', reject);
      request.end(typeof body === 'object' && !Buffer.isBuffer(body) ? JSON.stringify(body) : body);
    });
    const answer = { status: response.statusCode, headers: response.headers, text: await text(response) };
    if (answer.text && answer.headers['content-type'].endsWith('json')) answer.json = JSON.parse(answer.text.trim());
    expectDocumented(method, path, answer);
    return { ...answer, code: answer.json?.code, hold: answer.headers.location };
  };
  const pathOf = (name) => `${world.root}/${name}`.replace(/[^/]+/g, encodeURIComponent);
  return {
    call,
    file: (method, name, body, headers, query = '') => call(method, `/v1/files${pathOf(name)}${query}`, body, headers),
    edit: (name, query = '', headers) => call('POST', `/v1/edits${pathOf(name)}${query}`, '', headers),
    lock: (name, query = '', headers) => call('POST', `/v1/locks${query}`, { paths: [world.path(name)] }, headers),
    close: () => agent.destroy(),
  };
}

function expectDocumented(method, url, { status, headers, json }) {
  const fits = (template) =>
    new RegExp(`^${template.replace('{path}', '.*').replace(/\{\w+\}/, '[^/]+')}(\\?|$)`).test(url);
  const responses = PATHS[Object.keys(PATHS).find(fits)]?.[method.toLowerCase()]?.responses;
  const documented = status >= 400 ? PATHS['/v1/status'].get.responses.default : responses?.[status];
  const label = `${method} ${url}: ${status}`;
  expect(documented, label).toBeDefined();
  const own = Object.keys(headers).filter((name) => /^(pathlock-|etag|location)/.test(name));
  expect(own.sort(), label).toEqual(
    Object.keys(documented.headers ?? {})
      .map((name) => name.toLowerCase())
      .sort(),
  );
  expect(headers['content-type'], label).toBe(Object.keys(documented.content ?? {})[0]);
  const schema = documented.content?.[headers['content-type']].schema;
  if (schema && method !== 'HEAD') expect(ajv.validate(schema, json) || ajv.errorsText(), label).toBe(true);
}
