# The first lines of the `pathlock` bin, which is a shell script and a Node program at once. The build puts each line
# behind a prefix that the shell passes over and that Node takes for a comment.
#
# When Node starts, it resets ignored signals and raises the limit on open files, and a shell drops the variables whose
# names it does not like. So this notes how it was started, for support/command/inheritance.ts. The notes come in parts,
# because Linux limits the length of one variable. The `:` keeps the shell whose environment is being read alive.
PATHLOCK_PARTS=0
for PATHLOCK_PART in $({ { command -p cat - /proc/self/status /proc/self/limits; :; } </proc/self/environ | command -p base64 -w 65536; } 2>/dev/null); do
export "PATHLOCK_CALLER_$((PATHLOCK_PARTS += 1))=$PATHLOCK_PART"
done
exec node "$0" "$@"
