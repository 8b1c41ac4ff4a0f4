import fs from 'node:fs';
import { ignoring } from '../errno.js';
import { now, pause } from '../time.js';

/** Lists the runs that a process descends from. It follows a descendant that leaves its parent and its group. */
export const RUN_VARIABLE = 'PATHLOCK_RUN';

/** Some processes, with their descendants. */
export interface ProcessTree {
  /** A command, which is also its process group unless it shares a terminal with us. Its starter may have died before telling. */
  pid?: number | undefined;
  run?: string;
  /** Looks for further processes. It is asked again until none is left. */
  findRoots?: () => Process[];
  spares?: (each: Process) => boolean;
  sparesDescendants?: true;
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

/** Sends TERM to the processes of a tree, then KILL to those left after `graceMs`. With no grace, there is only KILL. */
export async function stopTree(tree: ProcessTree, graceMs: number): Promise<void> {
  const known = new Map<number, string>();
  const killAt = now() + graceMs;
  let members = findMembers(tree, known);
  if (graceMs > 0) for (const signal of ['SIGTERM', 'SIGCONT'] as const) signalAll(tree, members, signal);
  while (members.length > 0 && now() < killAt) {
    await pause(POLL_MS);
    members = findMembers(tree, known);
  }
  // The wait starts again for each process that is new, so that none is left without a KILL, however long a search takes.
  const killed = new Set<number>();
  for (let giveUpAt = 0; members.length > 0; members = findMembers(tree, known)) {
    if (members.some(({ pid }) => !killed.has(pid))) giveUpAt = now() + KILL_WAIT_MS;
    else if (now() > giveUpAt) return;
    signalAll(tree, members, 'SIGKILL');
    for (const { pid } of members) killed.add(pid);
    await pause(POLL_MS);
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
  return allPids().flatMap((pid) => variableOf(pid, name) ?? []);
}

export function variableOf(pid: number, name: string): string | undefined {
  const entries = procFile(pid, 'environ').split('\0');
  return entries.find((entry) => entry.startsWith(`${name}=`))?.slice(name.length + 1);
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
  const found = tree.findRoots?.() ?? [];
  if (tree.sparesDescendants) return found;
  for (const { pid, started } of found) known.set(pid, started);
  const all = liveProcesses().filter((each) => !tree.spares?.(each));
  // Without /proc (macOS), the process group is all that can be found.
  if (all.length === 0)
    return tree.pid && isRunning(-tree.pid) ? [{ pid: tree.pid, parent: 0, group: tree.pid, started: '' }] : [];
  const isRoot = ({ pid, group, started }: Process): boolean =>
    pid === tree.pid ||
    group === tree.pid ||
    known.get(pid) === started ||
    (tree.run !== undefined && procFile(pid, 'environ').includes(tree.run));
  const members = new Set(all.filter(isRoot));
  for (const running of members) {
    known.set(running.pid, running.started);
    for (const other of all) if (other.parent === running.pid) members.add(other);
  }
  // One that was found and has gone since may have left a successor, so it counts for this round.
  return members.size > 0 ? [...members] : found;
}

export function allPids(): number[] {
  return (ignoring(['ENOENT'], () => fs.readdirSync('/proc')) ?? []).map(Number).filter(Number.isInteger);
}

export function liveProcesses(pids = allPids()): Process[] {
  return pids.flatMap((pid) => {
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

/** A file of a process in /proc, with a character for each byte. It is empty if the process has gone or is closed to us. */
export function procFile(pid: number | 'self', name: string): string {
  return ignoring(VANISHED, () => fs.readFileSync(`/proc/${pid}/${name}`).toString('latin1')) ?? '';
}

/** The numbers of the standard signals that are ignored, from the text of proc_pid_status(5). */
export function ignoredSignalsIn(status: string): number[] {
  const mask = parseInt(/^SigIgn:\s*\w*(\w{8})$/m.exec(status)?.[1] ?? '0', 16);
  return Array.from({ length: 31 }, (_, bit) => bit + 1).filter((signal) => mask & (1 << (signal - 1)));
}
