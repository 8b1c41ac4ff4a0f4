#!/bin/sh
# The importer of import.yaml: checks the header of the CSV file $1, and stores its rows in the folder $2.
set -eu
if ! head -n 1 "$1" | tr -cd '[:alnum:],_' | grep -Eiq '(^|,)id(,|$)'; then
  echo "the header has no id column" >&2
  exit 65
fi
mkdir -p "$2"
# A repeat of this job writes the same file again, so the rows are not doubled.
tail -n +2 "$1" >"$2/$PATHLOCK_JOB_ID.rows"
