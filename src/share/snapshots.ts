/** The folders in which NetApp, Isilon, GPFS, snapper, ZFS, Ceph, GlusterFS, Synology and QNAP show read-only copies. */
const SNAPSHOTS = /(^|\/)(\.snapshots?|~snapshot|\.zfs|\.snaps?|#snapshot|@Recently-Snapshot)(\/|$)/i;

/** Whether a name, or any part of a path, is such a folder. A copy in it has the share's marker, and is no share itself. */
export function isInSnapshot(path: string): boolean {
  return SNAPSHOTS.test(path);
}
