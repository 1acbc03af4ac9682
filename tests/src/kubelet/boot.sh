#!/bin/sh
# Process 1 of a test machine, already in namespaces of its own.
# Usage: boot.sh DISK NODE_IP PROGRAM...
set -eu
disk=$1 node_ip=$2
shift 2

ip link set lo up
ip address add "$node_ip/32" dev lo

# The programs first, since they may lie in a folder that is about to be covered.
for program in "$@"; do
  copy=$disk/usr/local/bin/$(basename "$program")
  touch "$copy"
  mount --bind "$program" "$copy"
done
cp -a /etc/alternatives /etc/group /etc/ld.so.cache /etc/passwd "$disk/etc" 2>/dev/null || true
mkdir -p "$disk/etc/ssl"
cp -a /etc/ssl/certs "$disk/etc/ssl"
mount --rbind "$disk/usr/local/bin" /usr/local/bin
for folder in /etc /opt /var/lib /var/log; do
  mount --bind "$disk$folder" "$folder"
done
mount -t tmpfs tmpfs /run
# The image of the machine that runs the tests may have a kubelet.service of its own.
for folder in /usr/lib/systemd/system/kubelet.service.d /lib/systemd/system/kubelet.service.d; do
  [ ! -d "$folder" ] || mount -t tmpfs tmpfs "$folder"
done
# A kubelet that root started could otherwise change the host's kernel settings.
mount --bind -o ro /proc/sys /proc/sys

export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ln -sf machine-init /usr/local/bin/systemctl
machine-init relay "$disk/sockets" &
containerd >>/var/log/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ] && [ -e /run/relaying ]; do sleep 0.1; done

for unit in /etc/systemd/system/multi-user.target.wants/*.service; do
  [ ! -L "$unit" ] || systemctl --no-block start "$(basename "$unit")"
done
echo booted
wait
