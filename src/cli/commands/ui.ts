import { once } from 'node:events';
import { startPage } from '../../ui/server.js';
import { withDatabase } from '../database.js';
import type { DatabaseFlags } from '../options.js';
import { note, write } from '../output.js';
import { trapSignals } from '../signals.js';

export function ui(flags: DatabaseFlags & { port?: number; maxWait?: number }): Promise<void> {
  const { stop } = trapSignals();
  return withDatabase(flags, async (database) => {
    const page = await startPage({
      database,
      options: flags,
      port: flags.port ?? 0,
      maxWait: flags.maxWait,
      logError: note,
    });
    try {
      await write(`${page.url}\n`);
      if (process.stderr.isTTY) note('whoever has that address can act on the fleet; Ctrl-C ends it');
      if (!stop.aborted) await once(stop, 'abort');
    } finally {
      page.close();
    }
  });
}
