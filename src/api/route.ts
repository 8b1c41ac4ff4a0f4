import type { Runtime } from '../runtime/runtime.js';
import type { Exchange, Reply } from './exchange.js';
import type { Holds } from './holds.js';
import type { ServedQueues } from './served-queues.js';
import type { ServedShares } from './served-shares.js';

/** What all the requests to one server share. */
export interface ApiServices {
  runtime: Runtime;
  shares: ServedShares;
  queues: ServedQueues;
  holds: Holds;
}

export interface Route {
  method: 'GET' | 'HEAD' | 'PUT' | 'PATCH' | 'POST' | 'DELETE';
  /** `*` at the end stands for a file's absolute path. */
  url: string;
  /** The query parameters that it takes. */
  query?: string[];
  /** It honours If-Match, If-None-Match and If-Unmodified-Since. */
  isConditional?: true;
  answer: (exchange: Exchange, services: ApiServices) => Promise<Reply>;
}
