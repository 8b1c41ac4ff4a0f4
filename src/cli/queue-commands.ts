import { type Command, Option } from 'commander';
import { MESSAGE_STATUSES } from '../queue/job.js';
import { declare, group } from './declare.js';
import { duration, integer, messageId, seconds } from './options.js';

export function declareQueueCommands(program: Command): void {
  const queue = group(
    program,
    'queue',
    'a durable queue for producers and consumers',
    'pathlock queue push mail hello',
  );
  declare(
    queue,
    'push',
    'push a message, or one for each line of stdin',
    async () => (await import('./commands/queue-push.js')).push,
    'ls *.png | pathlock queue push thumbnails',
  )
    .argument('<name>')
    .argument('[message]')
    .option('--json', 'each message is JSON, not a string')
    .option('--delay <duration>', 'deliver no sooner than this', duration)
    .option('--dedup-key <key>', 'drop the message if a waiting one has this key')
    .option('--ids', "print each message's id");
  declare(
    queue,
    'pop',
    'print one message and finish it; 1 if there is none',
    async () => (await import('./commands/queue-work.js')).pop,
    'pathlock queue pop -w 10 mail',
  )
    .argument('<name>')
    .option('-w, --timeout [secs]', 'wait this long for one, or without a value for ever', seconds);
  declare(
    queue,
    'work',
    'give each message to a command, on its stdin',
    async () => (await import('./commands/queue-work.js')).work,
    'pathlock queue work -j 4 thumbnails -- sh -c \'thumbnail "$(cat)"\'',
  )
    .usage('[options] <name> -- <command...>')
    .argument('<name>')
    .argument('<command...>')
    .option('-j, --concurrency <number>', 'how many commands run at once', integer(1, 1000), 1)
    .option('--attempts <number>', 'tries in all before a message is marked failed', integer(1, 1_000_000))
    .option('--backoff <duration>', 'the first pause between tries, which then doubles', duration)
    .option('--timeout <duration>', 'stop a command that runs for longer, and count that as a failed try', seconds)
    .option('--until-empty', 'exit once no message is ready; 1 if one has failed')
    .option('--raw', 'do not end the message with a newline');
  declare(
    queue,
    'stats',
    'count the messages of a queue, or of all',
    async () => (await import('./commands/queue-stats.js')).stats,
    'pathlock queue stats mail',
  )
    .argument('[name]')
    .option('--json', 'print JSON');

  const status = (description: string): Option =>
    new Option('--status <status>', description).choices(MESSAGE_STATUSES);
  declare(
    queue,
    'list',
    "show a queue's messages, with the errors of those that have failed",
    async () => (await import('./commands/queue-messages.js')).list,
    'pathlock queue list mail --status failed',
  )
    .argument('<name>')
    .addOption(status('only those with this status'))
    .option('--id <number>', 'only this one, in full', messageId)
    .option('--limit <number>', 'show at most this many', integer(1, 100_000), 100)
    .option('--json', 'print JSON');
  declare(
    queue,
    'purge',
    "delete a queue's messages, except those that are running",
    async () => (await import('./commands/queue-messages.js')).purge,
    'pathlock queue purge mail --status failed',
  )
    .argument('<name>')
    .addOption(status('only those with this status'))
    .option('--id <number>', 'only this one', messageId)
    .option('--json', 'print how many were deleted, as JSON');
}
