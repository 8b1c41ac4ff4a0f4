import fs from 'node:fs';
import { allPids, hasExited, liveProcesses, type Process, VANISHED } from '../../support/command/process-tree.js';
import { ignoring, isErrno } from '../../support/errno.js';
import { messageOf, PathlockError } from '../../support/errors.js';
import { loadLibc } from '../libc.js';

// flock's lock belongs to an open file, which every process that has inherited the descriptor shares. Another process may
// have opened the same path for itself, and must not count. So we change a status flag of the open file, and see in
// /proc whose descriptors follow. The flag is O_NONBLOCK, which means nothing for a file or a folder.

const [F_SETFD, F_GETFL, F_SETFL, F_SETOWN, F_GETOWN] = [2, 3, 4, 8, 9];
const FD_CLOEXEC = 1;
const { O_NONBLOCK } = fs.constants;

/** On CIFS, an update moves the old version into a folder of its own, under the same name. */
const SET_ASIDE = /\/\.pathlock-stage\/[^/]+\.aside\//;
/** What a network client, or a rule, calls a file that has lost its name while it is open. Nobody else would lock that. */
const HIDDEN_NAME = /\/(\.nfs[0-9a-f]{8,}|\.__smb[0-9A-F]+|\.fuse_hidden[0-9a-f]+|\.pathlock-.*)$/;

/** A process, with one of its descriptors. */
export interface Sharer extends Process {
  descriptor: string;
}

type Fcntl = (descriptor: number, command: number, argument: number) => number;

export async function loadFcntl(): Promise<Fcntl> {
  const fcntl = (await loadLibc()).func('int fcntl(int, int, ...)');
  return (descriptor, command, argument) => fcntl(descriptor, command, 'long', argument) as number;
}

/** A pid that all who share an open file can read and set. It is meant for SIGIO, which a file never sends. */
export function ownerOf(fcntl: Fcntl, descriptor: number): number {
  return fcntl(descriptor, F_GETOWN, 0);
}

/** An open file that this process has inherited. */
export class Descriptor {
  readonly number: number;
  readonly #fcntl: Fcntl;
  readonly #dup2: (from: number, to: number) => unknown;

  private constructor(number: number, libc: Awaited<ReturnType<typeof loadLibc>>, fcntl: Fcntl) {
    this.number = number;
    this.#fcntl = fcntl;
    this.#dup2 = libc.func('int dup2(int, int)');
  }

  static async open(number: number): Promise<Descriptor> {
    // Node opens descriptors of its own, so one that is merely open need not be the caller's. None of those is a file.
    const stats = number < 2 ** 31 ? ignoring(['EBADF'], () => fs.fstatSync(number)) : undefined;
    if (!stats?.isFile() && !stats?.isDirectory()) {
      const hint = `Open it first, as in: ( pathlock lock ${number}; work ) ${number}>/mnt/nas/job.lock`;
      throw new PathlockError('BAD_DESCRIPTOR', `descriptor ${number} is not open on a file or a folder`, { hint });
    }
    const libc = await loadLibc().catch((cause: unknown) => {
      const hint = 'Install pathlock with its optional packages, or write: pathlock lock PATH COMMAND';
      throw new PathlockError('BAD_CONFIG', `locking a descriptor needs koffi: ${messageOf(cause)}`, { hint, cause });
    });
    return new Descriptor(number, libc, await loadFcntl());
  }

  /** Where it was opened. An update may have replaced the file since, and the lock is on the path. */
  get path(): string {
    const link = this.#link;
    const named = ignoring(['ENOENT'], () => fs.lstatSync(link)) ? link : link.replace(/ \(deleted\)$/, '');
    const path = named.replace(SET_ASIDE, '/');
    if (!HIDDEN_NAME.test(path)) return path;
    throw new PathlockError('BAD_DESCRIPTOR', `the descriptor's file has been replaced, and is now ${path}`, {
      hint: 'Open it again, or better, lock a file that is never replaced, such as NAME.lock.',
    });
  }

  get owner(): number {
    return ownerOf(this.#fcntl, this.number);
  }

  set owner(pid: number) {
    this.#fcntl(this.number, F_SETOWN, pid);
  }

  /** A child that kept the descriptors of other locks would hold those for as long as its own. */
  keepOthersFromChildren(): void {
    for (const other of fs.readdirSync('/proc/self/fd').map(Number))
      if (other > 2) this.#fcntl(other, F_SETFD, FD_CLOEXEC);
  }

  /** Lets go of this process's stdout and stderr. */
  silenceOutput(): void {
    const nowhere = fs.openSync('/dev/null', 'w');
    for (const output of [1, 2]) this.#dup2(nowhere, output);
  }

  /**
   * The other processes that have this open file, as far as this user may look. The oldest comes first. A process can pass
   * the file to a child and exit while /proc is being read. So before it says that there is none, this lists the processes
   * again until no new one has appeared.
   */
  findSharers(isLeftOut: (each: Process) => boolean): Sharer[] {
    const link = this.#link;
    const examined = new Set([process.pid]);
    for (let pids; (pids = allPids().filter((pid) => !examined.has(pid))).length > 0;) {
      for (const pid of pids) examined.add(pid);
      const sharers = liveProcesses(pids).flatMap((running) => {
        const descriptors = ignoring(VANISHED, () => fs.readdirSync(`/proc/${running.pid}/fd`)) ?? [];
        const candidates = descriptors.map((descriptor) => ({ ...running, descriptor }));
        return candidates.find((each) => linkOf(each) === link && !isLeftOut(each) && this.isSharedBy(each)) ?? [];
      });
      if (sharers.length > 0) return sharers.sort((a, b) => Number(a.started) - Number(b.started) || a.pid - b.pid);
    }
    return [];
  }

  /** A sharer that can no longer be looked into, as after it has changed its user, counts until it exits. */
  isSharedBy({ pid, descriptor }: Sharer): boolean {
    const flags = this.#fcntl(this.number, F_GETFL, 0);
    const follows = (set: number): boolean => {
      try {
        // Another of pathlock's processes may be changing the flag too, so an answer counts only if ours has stayed.
        for (;;) {
          if (this.#fcntl(this.number, F_SETFL, set) < 0) return false;
          const theirs = /^flags:\s*(\d+)/m.exec(fs.readFileSync(`/proc/${pid}/fdinfo/${descriptor}`).toString())?.[1];
          if (theirs !== undefined && (parseInt(theirs, 8) & O_NONBLOCK) === (set & O_NONBLOCK)) return true;
          if (this.#fcntl(this.number, F_GETFL, 0) === set) return false;
        }
      } catch (error) {
        if (!isErrno(error, ...VANISHED)) throw error;
        return isErrno(error, 'EACCES', 'EPERM') && !hasExited(pid);
      }
    };
    // `map` runs both even if the first fails, so that the flag is restored.
    return [flags ^ O_NONBLOCK, flags].map(follows).every(Boolean);
  }

  get #link(): string {
    return fs.readlinkSync(`/proc/self/fd/${this.number}`);
  }
}

function linkOf({ pid, descriptor }: Sharer): string | undefined {
  return ignoring([...VANISHED, 'ENAMETOOLONG'], () => fs.readlinkSync(`/proc/${pid}/fd/${descriptor}`));
}
