import { once } from 'node:events';
import net from 'node:net';

/** A loopback TCP proxy whose connections can go silent, like a pulled cable: nothing passes, and nothing is closed. */
export class Proxy {
  #links = new Set();
  #silent = false;
  /** Called with each chunk that a client sends, before it is passed on. */
  onRequest = () => {};

  static async to(url, { delayMs = 0, host = '127.0.0.1' } = {}) {
    const proxy = new Proxy();
    proxy.targetPort = Number(new URL(url).port);
    proxy.server = net.createServer({ noDelay: true }, (client) => proxy.#link(client, delayMs)).listen(0, host);
    await once(proxy.server, 'listening');
    proxy.url = url.replace(/127\.0\.0\.1:\d+/, `${host}:${proxy.server.address().port}`);
    return proxy;
  }

  #link(client, delayMs) {
    const server = net.connect({ port: this.targetPort, host: '127.0.0.1', noDelay: true });
    const link = { client, server, silent: this.#silent };
    this.#links.add(link);
    for (const [from, to] of [
      [client, server],
      [server, client],
    ]) {
      const later = (act) => link.silent || (delayMs > 0 && from === client ? setTimeout(act, delayMs) : act());
      from.on('error', () => {});
      from.on('close', () => later(() => to.end(() => this.#links.delete(link))));
      from.on('data', (chunk) => {
        if (from === client) this.onRequest(chunk, link);
        later(() => to.write(chunk));
      });
    }
  }

  /** Silences the connections that are open, and with `all`, later ones too. */
  silence({ all = true, only = () => true } = {}) {
    this.#silent = all;
    for (const link of this.#links) link.silent ||= only(link);
  }

  hangUpSilent() {
    for (const { client, server, silent } of this.#links)
      if (silent) [client, server].forEach((socket) => socket.destroy());
  }

  close() {
    for (const { client, server } of this.#links) [client, server].forEach((socket) => socket.destroy());
    this.server.close();
  }
}
