#!/bin/bash
# vm.sh nfs3|nfs3-coarse|nfs4|cifs COMMAND...
# Runs a command in an emulated machine with no network card, where $A and $B are two kernel clients of the export
# $SERVER. The machine sees this one's files, and its own changes to them stay in its memory.
# It boots this Debian release's kernel, or the one whose packages are in the folder $KERNEL_DEBS.
set -euo pipefail
setup=$1
shift
export PATH=$PATH:/usr/sbin:/sbin
case $(uname -m) in
  aarch64) flavour=arm64 console=ttyAMA0 machine=(qemu-system-aarch64 -M virt -cpu cortex-a72) ;;
  *) flavour=amd64 console=ttyS0 machine=(qemu-system-x86_64 -M q35 -cpu max) ;;
esac
boot=${XDG_CACHE_HOME:-$HOME/.cache}/pathlock-lab/boot-$flavour${KERNEL_DEBS:+-$(ls "$KERNEL_DEBS" | cksum | cut -d' ' -f1)}

# Debian's kernel, unpacked and not installed, and an initramfs that can mount this machine's root.
prepare_boot() {
  rm -rf "$boot"
  mkdir -p "$boot"/initramfs/{bin,lower,memory,root}
  cd "$boot"
  if [ -z "${KERNEL_DEBS:-}" ]; then
    apt-cache show "linux-image-$flavour" >/dev/null 2>&1 || apt-get update -qq
    apt-get download -qq "$(apt-cache depends "linux-image-$flavour" | sed -n 's/.*Depends: \(linux-image.*\)/\1/p')" 2>/dev/null
  fi
  for package in "${KERNEL_DEBS:-.}"/*.deb; do dpkg-deb --extract "$package" kernel; done
  rm -f ./*.deb
  [ -e kernel/lib ] || ln -s usr/lib kernel/lib
  version=$(ls kernel/lib/modules)
  depmod --basedir kernel "$version"
  cp /bin/busybox initramfs/bin/
  {
    printf '#!/bin/busybox sh\n/bin/busybox --install -s /bin\n'
    for module in $(modprobe -d kernel -S "$version" --show-depends -a virtio_pci 9pnet_virtio 9p overlay | awk '$1 == "insmod" && !done[$2]++ { print $2 }'); do
      xz --decompress --force --stdout "$module" >"initramfs/${module##*/}.plain"
      echo "insmod /${module##*/}.plain"
    done
    cat <<'INIT'
mount -t 9p -o trans=virtio,msize=512000,cache=loose,ro host /lower
mount -t tmpfs memory /memory && mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/lower,upperdir=/memory/upper,workdir=/memory/work root /root
mkdir -p /root/job && mount -t 9p -o trans=virtio job /root/job
exec switch_root /root /bin/bash /job/guest.sh
INIT
  } >initramfs/init
  chmod +x initramfs/init
  (cd initramfs && find . | cpio --quiet --create --format=newc) >initrd.part
  mv initrd.part initrd
}
mkdir -p "${boot%/*}"
(flock 9; [ -e "$boot/initrd" ] || prepare_boot) 9>"$boot.lock"

job=$(mktemp -d)
trap 'rm -rf "$job"' EXIT
cp "$(dirname "$0")/vm-guest.sh" "$job/guest.sh"
printf 'setup=%q modules=%q PATH=%q\ncd %q\nset -- %s\n' "$setup" "$boot/kernel/lib/modules" "$PATH" "$PWD" "${*@Q}" >"$job/settings"
truncate --size=1G "$job/disk"
# Small inodes have no room for fractions of a second.
mkfs.ext4 -qF -I "$([ "$setup" = nfs3-coarse ] && echo 128 || echo 256)" "$job/disk" >/dev/null 2>&1

timeout 1500 "${machine[@]}" -accel tcg -m 3G -nodefaults -nic none -display none -no-reboot -serial "file:$job/console" \
  -kernel "$(find "$boot/kernel" -type f -name 'vmlinuz*' -print -quit)" -initrd "$boot/initrd" -append "console=$console quiet panic=-1 mitigations=off cryptomgr.notests" \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
  -virtfs "local,path=$job,mount_tag=job,security_model=none" \
  -drive "file=$job/disk,format=raw,if=virtio,cache=unsafe" -device virtio-rng-pci </dev/null || :

cat "$job/output" 2>/dev/null || :
[ -s "$job/status" ] || { tail -n 30 "$job/console" >&2; exit 125; }
exit "$(cat "$job/status")"
