// The `pathlock` bin. `lock` runs in shell loops, so it has a bundle without the other commands in it.
declare const require: (file: string) => unknown;

const command = process.argv[2] ?? '';
if (['update', 'append', 'write', 'read', 'why', 'lock'].includes(command))
  (require('../files/io/threads.js') as typeof import('../files/io/threads.js')).startThreadEarly();
require(`${import.meta.dirname}/${command === 'lock' ? 'cli-lock' : 'cli'}.cjs`);
