#!/bin/sh
# Installs what is missing for one job, and builds if the sources are newer than the build.
#   setup.sh [demo|lint|test|e2e|bench|lab|vm]
set -eu
cd "$(dirname "$0")/.."

missing=''
need() { # COMMAND PACKAGE...
  PATH="$PATH:/usr/sbin:/sbin" command -v "$1" >/dev/null || { shift; missing="$missing $*"; }
}
[ -n "${PATHLOCK_POSTGRES_BIN:-}" ] || [ -n "$(ls /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb \
  /opt/homebrew/opt/postgresql*/bin/initdb 2>/dev/null)" ] || need initdb postgresql

need_module() { # MODULE PACKAGE...
  /usr/bin/python3 -c "import $1" 2>/dev/null || { shift; missing="$missing $*"; }
}

job=${1:-demo}
case $job in
  lint) need flake8 flake8; need mypy mypy ;;
  test | e2e)
    need jq jq; need rsync rsync; need pgbouncer pgbouncer; need setfacl acl; need openssl openssl; need psql postgresql-client
    need python3 python3; need flock util-linux; need ip iproute2; need nft nftables; need systemd-analyze systemd
    need promtool prometheus; need zsh zsh; need fish fish; need groff groff-base
    need_module psycopg python3-psycopg
    need logrotate logrotate; need curl curl; need_module setuptools,pip,wheel python3-pip python3-setuptools python3-wheel ;;
  bench) need redis-server redis-server; need python3 python3; need curl curl; need jq jq; need_module psycopg python3-psycopg ;;
esac
case $job in e2e | bench) need chromium chromium ;; esac
case $job in lab | vm) need bindfs bindfs fuse3; need glusterd glusterfs-server glusterfs-client attr; need ip iproute2 ;; esac
if [ "$job" = vm ]; then
  case $(uname -m) in aarch64) need qemu-system-aarch64 qemu-system-arm ;; *) need qemu-system-x86_64 qemu-system-x86 ;; esac
  need busybox busybox-static; need cpio cpio; need depmod kmod; need mkfs.ext4 e2fsprogs
  need rpc.nfsd nfs-kernel-server; need smbd samba; need mount.cifs cifs-utils
fi

if [ -n "$missing" ]; then
  if [ "$(id -u)" = 0 ]; then as_root=''; else as_root='sudo -n'; fi
  if ! command -v apt-get >/dev/null || ! $as_root true 2>/dev/null; then
    echo "This needs programs that are not installed. On Debian or Ubuntu: sudo apt-get install$missing" >&2
    exit 1
  fi
  echo "Installing$missing" >&2
  # The tests start servers of their own, so the packages must not start theirs.
  $as_root sh -eu -c '
    if [ ! -e /usr/sbin/policy-rc.d ]; then
      trap "rm -f /usr/sbin/policy-rc.d" EXIT
      printf "#!/bin/sh\nexit 101\n" >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null' sh $missing
fi

if [ ! -e node_modules/.package-lock.json ] || [ -n "$(find package-lock.json -newer node_modules/.package-lock.json)" ]; then
  npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error >&2
fi
if [ ! -e dist/bin/pathlock.cjs ] || [ -n "$(find src scripts/build.js package.json -newer dist/bin/pathlock.cjs | head -n 1)" ]; then
  node scripts/build.js
fi
