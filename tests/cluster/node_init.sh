#!/bin/busybox sh
# shellcheck shell=dash disable=SC1091,SC2154
# Process 1 of a node that nodes.py boots. If it exits, the kernel panics and QEMU ends.
set -eu
export PATH=/bin

busybox mount -t proc proc /proc
busybox --install -s /bin
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /run
mkdir -p /dev/pts /dev/shm /dev/hugepages /node /images /var/log
ln -s /run /var/run
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t hugetlbfs hugetlbfs /dev/hugepages
echo 16 >/proc/sys/vm/nr_hugepages
for share in node images; do
  mount -t 9p -o trans=virtio,ro,msize=512000 "$share" "/$share"
done
mount --make-rshared /
. /node/settings

hostname "$name"
ip link set lo up
ip address add "$address/24" dev eth0
ip link set eth0 up
# For Node.run. Only the cluster's own network namespace can reach it.
nc -ll -p "$shell_port" -e /bin/sh &

containerd --config /node/containerd.toml >/var/log/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done

while :; do
  kubelet --config /node/kubelet.json --kubeconfig /node/kubeconfig --node-ip "$address" \
    --housekeeping-interval 5m >>/var/log/kubelet.log 2>&1 &
  echo $! >/run/kubelet.pid
  wait $! || sleep 1
done
