#!/bin/bash
# bindfs.sh COMMAND...   Runs a command with $A and $B, two FUSE views of the folder $SERVER that each cache for 30 s,
# and keep a file's pages when it is opened again.
set -eu
work=$(mktemp -d)
export A=$work/a B=$work/b SERVER=$work/server
chmod 755 "$work"
mkdir "$A" "$B" "$SERVER"
trap 'umount -l "$A" "$B"; rm -rf "$work"' EXIT
for view in "$A" "$B"; do bindfs -o attr_timeout=30,entry_timeout=30,negative_timeout=30,kernel_cache "$SERVER" "$view"; done
"$@"
