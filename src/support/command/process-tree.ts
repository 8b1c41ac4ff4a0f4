import fs from 'node:fs';
import { ignoring } from '../errno.js';
import { now, pause } from '../time.js';

/** Lists the runs that a process descends from. It follows a descendant that leaves its parent and its group. */
export const RUN_VARIABLE = 'PATHLOCK_RUN';

export interface ProcessTree {
  /** The command, which is also its process group unless it shares a terminal with us. Its starter may have died before telling. */
  pid: number | undefined;
  run: string;
}

export interface Process {
  pid: number;
  parent: number;
  group: number;
  /** With the pid, this tells a process from a later one of the same number. */
  started: string;
}

export const VANISHED = ['ENOENT', 'ESRCH', 'EACCES', 'EPERM'];
const POLL_MS = 15;
/** A process stuck in a system call outlasts SIGKILL, but runs no more of its own code. */
const KILL_WAIT_MS = 500;

/** Sends TERM to a command and all its descendants, then KILL to those left after `graceMs`. */
export async function stopTree(tree: ProcessTree, graceMs: number): Promise<void> {
  const known = new Map<number, string>();
  const killAt = now() + graceMs;
  let members = findMembers(tree, known);
  signalAll(tree, members, 'SIGTERM');
  signalAll(tree, members, 'SIGCONT');
  while (members.length > 0 && now() < killAt + KILL_WAIT_MS) {
    await pause(POLL_MS);
    members = findMembers(tree, known);
    if (now() >= killAt) signalAll(tree, members, 'SIGKILL');
  }
}

export function hasTerminal(): boolean {
  const fields = statFields('self');
  return fields ? fields[4] !== '0' : process.stdin.isTTY;
}

export function zombieChildren(): number[] {
  return allPids().filter((pid) => statFields(String(pid))?.slice(0, 2).join() === `Z,${process.pid}`);
}

/** The values that a variable has in the processes which this user may look into. */
export function valuesOfVariable(name: string): string[] {
  return allPids()
    .flatMap((pid) => environmentOf(pid).split('\0'))
    .flatMap((entry) => (entry.startsWith(`${name}=`) ? entry.slice(name.length + 1) : []));
}

export function sendSignal(pid: number, signal: NodeJS.Signals): void {
  ignoring(VANISHED, () => process.kill(pid, signal));
}

/** A zombie has exited too. */
export function hasExited(pid: number): boolean {
  return (statFields(String(pid))?.[0] ?? 'Z') === 'Z';
}

export function isRunning(pid: number): boolean {
  return ignoring(['ESRCH'], () => ignoring(['EPERM'], () => process.kill(pid, 0)) ?? true) ?? false;
}

function signalAll(tree: ProcessTree, members: Process[], signal: NodeJS.Signals): void {
  // The group goes as one, which a fork cannot outrun.
  if (tree.pid && members.some(({ group }) => group === tree.pid)) sendSignal(-tree.pid, signal);
  for (const { pid, group } of members) if (group !== tree.pid) sendSignal(pid, signal);
}

/** `known` remembers earlier finds, because a child whose parent has died can no longer be traced to it. */
function findMembers(tree: ProcessTree, known: Map<number, string>): Process[] {
  const all = liveProcesses();
  // Without /proc (macOS), the process group is all that can be found.
  if (all.length === 0)
    return tree.pid && isRunning(-tree.pid) ? [{ pid: tree.pid, parent: 0, group: tree.pid, started: '' }] : [];
  const isRoot = ({ pid, group, started }: Process): boolean =>
    pid === tree.pid || group === tree.pid || known.get(pid) === started || environmentOf(pid).includes(tree.run);
  const members = new Set(all.filter(isRoot));
  for (const running of members) {
    known.set(running.pid, running.started);
    for (const other of all) if (other.parent === running.pid) members.add(other);
  }
  return [...members];
}

function allPids(): number[] {
  return (ignoring(['ENOENT'], () => fs.readdirSync('/proc')) ?? []).map(Number).filter(Number.isInteger);
}

export function liveProcesses(): Process[] {
  return allPids().flatMap((pid) => {
    const fields = statFields(String(pid));
    if (!fields || fields[0] === 'Z') return [];
    return { pid, parent: Number(fields[1]), group: Number(fields[2]), started: fields[19] ?? '' };
  });
}

/** The fields of proc_pid_stat(5) from the state on. */
function statFields(pid: string): string[] | undefined {
  const stat = ignoring(VANISHED, () => fs.readFileSync(`/proc/${pid}/stat`).toString());
  return stat?.slice(stat.lastIndexOf(')') + 2).split(' ');
}

function environmentOf(pid: number): string {
  return ignoring(VANISHED, () => fs.readFileSync(`/proc/${pid}/environ`).toString('latin1')) ?? '';
}
