#!/bin/bash
# boot-systemd.sh DIR   As the first process of new namespaces, becomes a systemd on a root made of this
# machine's /usr, and of DIR's etc, srv and usr-local. It starts test.target, and sees no unit but those in DIR/etc.
set -eu
[ $$ = 1 ] || exit 1
dir=$1
root=$dir/root
mkdir "$root"
mount -t tmpfs -o mode=755 root "$root"
cd "$root"
mkdir -p usr etc srv proc sys dev run tmp var/{lib,log,tmp} mnt old
chmod 1777 tmp var/tmp
mount --bind -o ro /usr usr
for link in bin sbin lib lib64; do ln -s usr/$link $link; done
mount --bind "$dir/etc" etc
mount --bind "$dir/srv" srv
mount --bind "$dir/usr-local" usr/local
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 run run
mount -t tmpfs -o mode=755 dev dev
cp -a /dev/{null,zero,full,random,urandom,tty} dev/
mkdir dev/{pts,shm}
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
touch dev/console "$dir/console"
mount --bind "$dir/console" dev/console
pivot_root . old
cd /
umount -l /old
mount --make-rshared /
exec env -i container=test SYSTEMD_UNIT_PATH=/etc/units SYSTEMD_GENERATOR_PATH=/none \
  /usr/bin/setpriv --bounding-set=-sys_module,-sys_time,-sys_rawio /lib/systemd/systemd --system --unit=test.target --log-target=console
