#!/bin/busybox sh
# shellcheck shell=dash
# Moves a node onto its disk: runc cannot pivot out of an initramfs.
set -eu
busybox mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do
  # Some are alternatives for other processors. One that was needed makes a later step fail.
  busybox insmod "$module" || true
done
busybox mkdir /disk
busybox mount -t ext4 /dev/vda /disk
exec busybox switch_root /disk /init
