#!/bin/bash
# gluster.sh COMMAND...   Runs a command with $A and $B, two clients of a GlusterFS volume.
# The daemons live in namespaces of their own: nothing outside can reach them, and they end with the command.
set -eu
if [ -z "${LAB_WORK:-}" ]; then
  export LAB_WORK=$(mktemp -d)
  trap 'rm -rf "$LAB_WORK"' EXIT
  chmod 755 "$LAB_WORK"
  unshare --mount --net --uts --pid --fork --kill-child --mount-proc "$0" "$@"
  exit
fi

export A=$LAB_WORK/a B=$LAB_WORK/b BRICK=$LAB_WORK/brick PATH=$PATH:/usr/sbin:/sbin
mkdir "$A" "$B" "$BRICK"
# All of /run, because the gluster command finds its daemon by a socket at the top of it.
for state in /var/lib/glusterd /var/log/glusterfs /run; do
  mkdir -p $state
  mount -t tmpfs state $state
done
# GlusterFS refuses a brick on "localhost".
ip link set lo up
hostname storage
printf '127.0.0.1 localhost\n127.0.0.2 storage\n' >"$LAB_WORK/hosts"
mount --bind "$LAB_WORK/hosts" /etc/hosts

glusterd
gluster --mode=script volume create lab "storage:$BRICK" force >/dev/null
gluster --mode=script volume start lab >/dev/null
for client in "$A" "$B"; do glusterfs --volfile-server=storage --volfile-id=lab "$client"; done
trap 'umount -l "$A" "$B"' EXIT
"$@"
