#!/usr/bin/env bash
# image-root.sh DIRECTORY BIN
#
# Lays out the image's files in DIRECTORY: the programs of the build's folder BIN, and what they need
# of this Debian system. Run it as root. The Containerfile and the cluster suite both use it.
set -euo pipefail
umask 022

(($# == 2)) || {
  echo "usage: $0 DIRECTORY BIN" >&2
  exit 2
}
root=$1
programs=("$2"/weftctl "$2"/weftd*)

mkdir -p "$root"/{etc,usr/{lib,lib64,libexec/weft,local/bin},var/lib/dpkg/status.d}
ln -s usr/lib usr/lib64 "$root"
install --strip "${programs[@]}" "$root/usr/local/bin"

# The chart's init container hands the host's directories to the gateway's user with chown.
chown=$(command -v chown)
install "$chown" "$root/usr/libexec/weft"
# Kubernetes has no setting for resource limits, and gives a user other than root a capability only
# through a file's. This one lifts the memlock limit, and then runs weftd, which inherits none.
prlimit=$(command -v prlimit)
install "$prlimit" "$root/usr/libexec/weft"
setcap cap_sys_resource=ep "$root/usr/libexec/weft/prlimit"

# libibverbs loads its providers by name, so ldd does not list them.
providers=(/usr/lib/*/libibverbs/*.so)
cp --recursive /etc/libibverbs.d "$root/etc"
listing=$(ldd "${programs[@]}" "$chown" "$prlimit" "${providers[@]}")
if grep 'not found' <<<"$listing" >&2; then exit 1; fi
mapfile -t libraries < <(grep -oP '/.*(?= \(0x)' <<<"$listing" | sort -u)
cp --parents --no-dereference "${providers[@]}" "$root"
packaged=("${providers[@]}" "$chown" "$prlimit")
for library in "${libraries[@]}"; do
  if [[ $library == */libweft.so* ]]; then
    # The programs look for it in ../lib.
    install -D --strip --target-directory="$root/usr/local/lib" "$library"
  else
    install -D "$library" "$root/$library"
    packaged+=("$library")
  fi
done

# Each package's licence, and its record for vulnerability scanners. dpkg knows a file by its path
# either with or without /usr.
for file in "${packaged[@]}"; do
  file=$(realpath "$file")
  dpkg-query --search "$file" 2>/dev/null || dpkg-query --search "${file#/usr}"
done | cut -d: -f1 | sort -u | while read -r package; do
  dpkg-query --status "$package" >"$root/var/lib/dpkg/status.d/$package"
  install -D --mode=644 {,"$root"}"/usr/share/doc/$package/copyright"
done
cp /etc/os-release /etc/debian_version "$root/etc"

printf '%s\n' root:x:0:0::/:/sbin/nologin weft:x:65532:65532::/:/sbin/nologin >"$root/etc/passwd"
printf '%s\n' root:x:0: weft:x:65532: >"$root/etc/group"
install -d --owner=65532 --group=65532 "$root"/{run,var/lib}/weft
