const MAGIC = { nfs: 0x6969, cifs: 0xfe534d42, fuse: 0x65735546 };

/** Faults that make a process take the share for a network filesystem, and /proc/mounts show `entry` for it. */
export function pretend(filesystem, entry) {
  return [
    { call: 'statfs', every: true, then: 'pretend', type: MAGIC[filesystem] },
    ...(entry ? [{ call: 'readMounts', every: true, then: 'pretend', text: entry }] : []),
  ];
}
