import { configFile } from '../../config/environment.js';
import { loadConfig } from '../../config/load.js';
import { configJsonSchema } from '../../config/schema.js';
import { parseUrl } from '../../db/url.js';
import { plural } from '../../support/text.js';
import type { DatabaseFlags } from '../options.js';
import { say, sayJson } from '../output.js';

export async function check(file: string | undefined, flags: DatabaseFlags): Promise<void> {
  const config = loadConfig(configFile(file ?? flags.config));
  if (config.database !== undefined) parseUrl(config.database, config.file);
  await say(
    `${config.file} is valid, with ${plural(config.rules.length, 'rule')}${config.rules.length > 0 ? ':' : ''}`,
  );
  for (const { name, action, watch, unit, order } of config.rules)
    await say(
      `  ${name}: ${action.name} on ${unit ? 'each folder in ' : ''}${watch}${order ? `, in order of ${order.by}` : ''}`,
    );
  if (config.api) await say(`It serves ${plural(config.api.shares.length, 'share')} on ${config.api.socket}`);
}

export function schema(): Promise<void> {
  return sayJson(configJsonSchema());
}
