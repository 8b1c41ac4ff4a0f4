import { once } from 'node:events';
import { watch } from 'chokidar';
import { serve, setup } from './serve.js';

const ready = once(watch(setup.folder, { ignoreInitial: true, ...setup.options }), 'ready');
await serve(() => ready);
