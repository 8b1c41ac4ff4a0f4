# The first lines of the `pathlock` bin, which is a shell script and a Node program at once. The build puts each line
# behind a prefix that the shell passes over and that Node takes for a comment.
#
# When Node starts, it resets ignored signals, raises the limit on open files, and hides inherited descriptors from its
# children. A shell drops the variables whose names it does not like. So this notes how it was started, for
# support/command/inheritance.ts. The notes come in parts, because Linux limits the length of one variable. The `:` keeps
# the shell whose environment is being read alive.
PATHLOCK_PARTS=0 PATHLOCK_CALLER_FDS=
for PATHLOCK_PART in $({ { command -p cat - /proc/self/status /proc/self/limits; :; } </proc/self/environ | command -p base64 -w 65536; } 2>/dev/null); do
export "PATHLOCK_CALLER_$((PATHLOCK_PARTS += 1))=$PATHLOCK_PART"
done
for PATHLOCK_PART in /proc/self/fd/*; do
[ -e "$PATHLOCK_PART" ] && ! [ "$PATHLOCK_PART" -ef "$0" ] && export PATHLOCK_CALLER_FDS="$PATHLOCK_CALLER_FDS ${PATHLOCK_PART##*/}"
done
exec node "$0" "$@"
