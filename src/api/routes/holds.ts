import { invalidArgument } from '../../support/errors.js';
import { jsonReply, NO_CONTENT } from '../exchange.js';
import type { Endings } from '../holds.js';
import type { Route } from '../route.js';

export const holdRoutes: Route[] = [
  {
    method: 'POST',
    url: '/v1/holds/:id/renew',
    answer(exchange, { holds }) {
      holds.get(exchange.param('id')).renew();
      return Promise.resolve(NO_CONTENT);
    },
  },
  {
    method: 'POST',
    url: '/v1/holds/:id/env',
    async answer(exchange, { holds }) {
      const { environment } = holds.get(exchange.param('id')).request;
      if (!environment) throw invalidArgument('only a lock can be passed to a child process', 'Take one at /v1/locks.');
      return jsonReply(await environment());
    },
  },
  { method: 'POST', url: '/v1/holds/:id/commit', answer: endBy('commit') },
  { method: 'POST', url: '/v1/holds/:id/fail', answer: endBy('fail') },
  { method: 'DELETE', url: '/v1/holds/:id', answer: endBy('release') },
];

function endBy(way: keyof Endings): Route['answer'] {
  return (exchange, { holds }) => {
    const hold = holds.get(exchange.param('id'));
    const ending = hold.request.endings[way];
    if (ending) return ending(exchange, hold);
    throw invalidArgument(`this kind of hold has no ${way}`, 'DELETE ends any hold.');
  };
}
