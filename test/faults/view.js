import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { isRoot } from '../support/cluster.js';

/** A mount of the share that one host has to itself. Without root it is a symlink, and cannot be taken away. */
export class View {
  #isMounted = false;
  /** Whatever was found on the bare mount point. */
  strays = [];

  constructor(source, path) {
    Object.assign(this, { source, path });
    fs.mkdirSync(isRoot ? path : path.replace(/\/[^/]*$/, ''), { recursive: true });
    if (isRoot) this.mount();
    else fs.symlinkSync(source, path);
  }

  mount() {
    this.strays.push(...fs.readdirSync(this.path));
    execFileSync('mount', ['--bind', this.source, this.path]);
    this.#isMounted = true;
  }

  unmount() {
    execFileSync('umount', ['--lazy', this.path]);
    this.#isMounted = false;
  }

  remove() {
    if (this.#isMounted) this.unmount();
  }
}
