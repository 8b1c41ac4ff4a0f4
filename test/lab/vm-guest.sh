#!/bin/bash
# The first process of the machine that vm.sh boots: it starts a file server, mounts it twice and runs the command.
[ $$ = 1 ] || exit 1
. /job/settings
export PATH HOME=/root A=/mnt/a B=/mnt/b SERVER=/srv/export
trap 'busybox poweroff -f' EXIT
set -e

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mkdir -p /dev/shm /lib/modules $A $B $SERVER
for memory in /dev/shm /run; do mount -t tmpfs memory $memory; done
ln -s /proc/self/fd /dev/fd
mount --bind "$modules" /lib/modules
modprobe -q crc32c_generic || : # Later kernels have it built in.
modprobe -a virtio_blk virtio-rng ext4 veth
mount -t ext4 /dev/vda $SERVER
hostname server
echo '127.0.0.1 localhost server' >/etc/hosts
: >/etc/resolv.conf
ip link set lo up

serve_nfs() {
  modprobe -a nfsd nfsv3 nfsv4
  mkdir -p /run/rpcbind /run/rpc_pipefs
  mount -t nfsd nfsd /proc/fs/nfsd
  mount -t rpc_pipefs rpc /run/rpc_pipefs
  echo "$SERVER 198.18.0.0/16(rw,sync,fsid=0,no_root_squash,no_subtree_check)" >/etc/exports
  rpcbind
  exportfs -r
  rpc.mountd
  nfsdcld # With no client on record, the server skips its grace period.
  rpc.nfsd 4
}

serve_smb() {
  modprobe -a cifs nls_utf8
  mkdir -p /run/samba
  cat >/etc/samba/smb.conf <<CONF
[global]
map to guest = bad user
guest account = root
smb ports = 445
disable spoolss = yes
[export]
path = $SERVER
guest ok = yes
writable = yes
CONF
  smbd --daemon
  until ss -ltn | grep -q ':445 '; do sleep 0.2; done
}

# Each client has a network namespace and a host name of its own, or NFSv4 would take the two for one.
# The options only keep the clients apart and choose the version; caching is as the kernel sets it.
client() {
  local name=client$1 server=198.18.$1.1
  ip netns add $name
  ip link add $name type veth peer name eth0 netns $name
  ip address add $server/24 dev $name
  ip link set $name up
  ip -n $name address add 198.18.$1.2/24 dev eth0
  for link in lo eth0; do ip -n $name link set $link up; done
  case $setup in
    nfs3*) how="-t nfs -o vers=3,nolock,nosharecache,mountproto=tcp $server:$SERVER" ;;
    nfs4) how="-t nfs -o vers=4.2,nosharecache $server:/" ;;
    cifs) how="-t cifs -o vers=3.1.1,guest,nosharesock${3:-} //$server/export" ;;
  esac
  nsenter --net=/run/netns/$name unshare --uts sh -c "hostname $name && mount $how $2"
}

if [ "$setup" = cifs ]; then serve_smb; else serve_nfs; fi
client 1 $A
client 2 $B
# A CIFS client may give up on the server's inode numbers at any time. This one has from the start.
if [ "$setup" = cifs ]; then export C=/mnt/c; mkdir $C; client 3 $C ,noserverino; fi

status=0
"$@" </dev/null >/job/output 2>&1 || status=$?
echo $status >/job/status
