#!/bin/busybox sh
# shellcheck shell=dash disable=SC1091,SC2154
# Process 1 of the guest that guest.py boots. If it exits, the kernel panics and QEMU ends.
set -eu
export PATH=/bin
. /settings

busybox mount -t proc proc /proc
busybox --install -s /bin
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
for directory in /dev/shm /run /tmp; do
  mount -t tmpfs -o mode=1777 tmpfs "$directory"
done
ln -s /proc/self/fd /dev/fd

for module in /modules/*; do
  # Some are alternatives for other processors. One that was needed makes a later step fail.
  insmod "$module" || true
done
ip link set lo up
ip address add "$address/24" dev dummy0
ip link set dummy0 mtu 9000 up
rdma link add "$device" type rxe netdev dummy0
chmod 666 /dev/infiniband/uverbs*

cd /tmp
stty -F /dev/ttyS1 raw
status=0
prlimit --memlock="$memlock" su "$user" -c 'PATH=/bin exec sh /script' \
  </dev/null >/dev/ttyS1 2>&1 || status=$?
# Setting a port's mode waits until all that was written to it has left.
stty -F /dev/ttyS1 raw
echo "$status" >/dev/ttyS2
poweroff -f
