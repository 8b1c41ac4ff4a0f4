import fs from 'node:fs/promises';
import { parse } from 'yaml';
import { readStatus } from '../../inspect/status.js';
import { packagedFile } from '../../support/package.js';
import { jsonReply } from '../exchange.js';
import type { Route } from '../route.js';
import { editRoutes } from './edits.js';
import { fileRoutes } from './files.js';
import { holdRoutes } from './holds.js';
import { lockRoutes } from './locks.js';
import { queueRoutes } from './queues.js';

/** docs/openapi.yaml describes each of these. */
export const routes: Route[] = [
  ...[fileRoutes, editRoutes, lockRoutes, queueRoutes, holdRoutes].flat(),
  { method: 'GET', url: '/v1/status', answer: async (_, { runtime }) => jsonReply(await readStatus(runtime.database)) },
  {
    method: 'GET',
    url: '/openapi.json',
    answer: async () => jsonReply(parse(await fs.readFile(packagedFile('docs/openapi.yaml'), 'utf8'))),
  },
];
