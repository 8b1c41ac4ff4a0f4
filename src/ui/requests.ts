import { z } from 'zod';
import { inspectionTimeoutMs } from '../config/environment.js';
import type { Database, DatabaseOptions } from '../db/database.js';
import { readFailures } from '../inspect/failures.js';
import { readStatus } from '../inspect/status.js';
import { explainPath } from '../inspect/why.js';
import { cancel } from '../operate/cancel.js';
import { dismiss, retry } from '../operate/failures.js';
import { describePurge, purge, retryMessages } from '../operate/queues.js';
import { forgetRule, pauseRule, resumeRule } from '../operate/rules.js';
import { MESSAGE_STATUSES } from '../queue/job.js';
import { listMessages } from '../queue/messages.js';
import { readActivity } from '../rules/activity.js';
import { invalidArgument } from '../support/errors.js';

// What the page can ask for. Each request checks its input and calls the function that the same command calls.

export interface Services {
  database: Database;
  /** For `why`, which opens a share and that share's database as the command does. */
  options: DatabaseOptions;
  maxWait: number | undefined;
}

export interface Request<Input, Output> {
  answer(services: Services, input: Input): Promise<Output>;
}

const MESSAGE_CHARACTERS = 2000;

function request<Shape extends z.ZodRawShape, Output>(
  shape: Shape,
  answer: (services: Services, input: z.output<z.ZodObject<Shape>>) => Promise<Output>,
): Request<z.output<z.ZodObject<Shape>>, Output> {
  const schema = z.strictObject(shape);
  return {
    async answer(services, input) {
      const { data, error } = schema.safeParse(input);
      if (error) throw invalidArgument(`the request is not valid: ${z.prettifyError(error)}`, 'Reload the page.');
      return answer(services, data);
    },
  };
}

const text = z.string().regex(/^[^\0]*$/);
const limit = z.int().min(1).max(1001);
const rule = { rule: text, shareId: text };
const message = { queue: text, id: z.int().positive().optional() };
const messages = { ...message, status: z.enum(MESSAGE_STATUSES).optional() };

/** These change nothing, and the page repeats them while it is open. */
export const views = {
  status: request({}, ({ database, maxWait }) => readStatus(database, { maxWait })),
  activity: request(
    { ruleId: z.int32().optional(), steps: z.int().min(1).max(120), stepMinutes: z.int().min(1).max(60) },
    ({ database }, input) => readActivity(database, input),
  ),
  failures: request({ rule: text.optional(), shareId: text.optional(), limit }, ({ database }, input) =>
    readFailures(database, input, input.limit),
  ),
  messages: request({ ...messages, limit }, ({ database }, input) =>
    listMessages(database, input.queue, { ...input, characters: MESSAGE_CHARACTERS }),
  ),
  why: request({ path: text }, ({ options }, { path }) => {
    if (!path.startsWith('/'))
      throw invalidArgument(
        `${path} is not a whole path`,
        'Start it with /, as it is on the host that serves this page.',
      );
    return explainPath(path, { ...options, ioTimeout: inspectionTimeoutMs() });
  }),
};

export const verbs = {
  retry: request({ ...rule, path: text.optional() }, ({ database }, input) => retry(database, input)),
  dismiss: request({ ...rule, path: text.optional() }, ({ database }, input) => dismiss(database, input)),
  cancel: request({ ...rule, path: text }, ({ database }, input) => cancel(database, input)),
  pause: request(rule, ({ database }, input) => pauseRule(database, input)),
  resume: request(rule, ({ database }, input) => resumeRule(database, input)),
  forget: request({ ...rule, force: z.boolean() }, ({ database }, input) => forgetRule(database, input, input)),
  retryMessages: request(message, ({ database }, { queue, id }) => retryMessages(database, queue, id)),
  purge: request(messages, async ({ database }, input) => [describePurge(await purge(database, input.queue, input))]),
};
