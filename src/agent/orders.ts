import { readOrders } from '../rules/registry.js';
import { pause } from '../support/time.js';
import type { Services } from './services.js';
import type { RunningRule } from './share-runner.js';

const EVERY_MS = 500;

/**
 * Passes on what operators have asked of the rules, until `stop`. It has a loop of its own and touches no file, so that
 * a job can be cancelled while a share hangs or the agent is stopping.
 */
export async function followOrders(services: Services, rules: () => RunningRule[], stop: AbortSignal): Promise<void> {
  const { database, log, databaseState } = services;
  const loggedAsPaused = new Set<number>();
  for (; !stop.aborted; await pause(EVERY_MS, stop)) {
    const running = rules();
    if (running.length === 0) continue;
    const ids = running.map(({ known }) => known.id);
    const answers = await readOrders(database, ids).catch((error: unknown) => (databaseState(error), []));
    const byId = new Map(answers.map((orders) => [orders.id, orders]));
    for (const rule of running) {
      const { id, name } = rule.known;
      const orders = byId.get(id);
      if (!orders) continue;
      rule.context.control.obey(orders);
      rule.isForgotten = orders.isForgotten;
      if (orders.isPaused && !loggedAsPaused.has(id)) {
        loggedAsPaused.add(id);
        const message = `paused, and pathlock status says why. It waits until someone runs: pathlock rule resume ${name}`;
        log.write('warn', 'rule.paused', message, { rule: name });
      }
      if (!orders.isPaused && loggedAsPaused.delete(id)) log.write('info', 'rule.resumed', 'resumed', { rule: name });
    }
  }
}
