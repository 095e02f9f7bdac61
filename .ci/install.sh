# shellcheck shell=bash
# Installs what ./dev needs, and only what is missing. Sourced by ./dev.

package_list=$(dirname "${BASH_SOURCE[0]}")/packages.txt
cache=${XDG_CACHE_HOME:-$HOME/.cache}/weft
# Last, so that conda-forge's Python and its other dependencies shadow nothing.
export PATH=$PATH:$cache/debian/usr/bin:$cache/tools/bin

fail() {
  echo "dev: $*" >&2
  exit 1
}

apt_as_root() {
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
}

# install_packages GROUP...
install_packages() {
  local architecture group packages package missing=()
  command -v dpkg-query >/dev/null || {
    echo "This is not Debian: install the equivalents of $package_list yourself." >&2
    return
  }
  architecture=$(dpkg --print-architecture)
  while read -r group packages; do
    [[ -n $group && " $* " == *" ${group%-"$architecture"} "* ]] || continue
    for package in $packages; do
      [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
        missing+=("$package")
    done
  done <"$package_list"
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}"
  ((EUID == 0)) || command -v sudo >/dev/null ||
    fail "sudo is not installed. As root, run: apt-get install ${missing[*]}"
  apt_as_root update
  apt_as_root install --yes --no-install-recommends "${missing[@]}"
}

# Installing Debian's prometheus package would start a server, so it is only unpacked.
install_promtool() {
  ! hash prometheus promtool 2>/dev/null || return 0
  echo "Unpacking prometheus and promtool into $cache/debian"
  mkdir -p "$cache/debian"
  (
    cd "$cache/debian" || exit
    apt-get -qq download prometheus || { apt_as_root update && apt-get -qq download prometheus; }
    dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x ./usr/bin/{prometheus,promtool}
    rm prometheus_*.deb
  )
}

# The packages of the dashboards' generator. Any Node.js from 18 on will do.
install_generator() {
  local directory
  directory=$(dirname "$package_list")/../dashboards/generator
  command -v npm >/dev/null || install_packages dashboards
  [[ $directory/node_modules/.package-lock.json -nt $directory/package-lock.json ]] ||
    (cd "$directory" && npm ci --no-audit --no-fund)
}

# What the dataplane and its tests link, for arm64. They are unpacked, and apt keeps their lists in
# a directory of its own, so the system gains no second architecture.
install_arm64_libraries() {
  local packages=(libabsl-dev libabsl20220623 libgmock-dev libgtest-dev libssl-dev libssl3
    libxxhash-dev libxxhash0 libfabric-dev libfabric1 ibverbs-providers libibverbs-dev libibverbs1
    libnl-3-dev libnl-route-3-dev)
  local unpacked=$cache/arm64
  [[ $(cat "$unpacked/packages" 2>/dev/null) != "${packages[*]}" ]] || return 0
  echo "Unpacking Debian's arm64 libraries into $unpacked"
  rm -rf "$unpacked"
  mkdir -p "$unpacked/apt/lists/partial"
  (
    cd "$unpacked/apt" || exit
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
      -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o Dir::State::Status=/dev/null)
    "${apt[@]}" update
    "${apt[@]}" download "${packages[@]}"
    for package in ./*.deb; do dpkg-deb --extract "$package" ..; done
  )
  rm -r "$unpacked/apt"
  echo "${packages[*]}" >"$unpacked/packages"
}

# from_conda_forge DIRECTORY PACKAGE...
from_conda_forge() {
  command -v micromamba >/dev/null || {
    echo "micromamba is not installed, so these cannot be fetched from conda-forge: ${*:2}" >&2
    return 1
  }
  echo "Installing ${*:2} into $1"
  micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# Debian 12 has none of these.
install_tools() {
  hash buf grpcurl ruff 2>/dev/null || from_conda_forge "$cache/tools" buf=1 grpcurl=1 ruff=0.16
}

# Newer than Debian's, and faster in some rows.
install_peers() {
  [[ -x $cache/peers/bin/ucx_perftest && -e $cache/peers/lib/libfabric.so.1 ]] ||
    from_conda_forge "$cache/peers" ucx libfabric
}

# Debian's MPICH cannot use libfabric.
install_mpich() {
  [[ -x $cache/mpich/bin/mpiexec ]] || from_conda_forge "$cache/mpich" mpich=5 mpi4py python=3.11
}

# Debian 12 has no Kubernetes or Helm, and its Prometheus cannot discover pods.
install_kubernetes() {
  [[ -x $cache/kubernetes/bin/helm ]] ||
    from_conda_forge "$cache/kubernetes" kubernetes-{client,node,server}=1.34 kubernetes-helm=4 \
      etcd=3.4 prometheus=2
}

# For the cluster's guests. Installing containerd would start it here, or replace Docker's.
install_container_runtime() {
  [[ ! -d $cache/runtime ]] || return 0
  echo "Unpacking containerd into $cache/runtime"
  mkdir -p "$cache/runtime.new"
  (
    cd "$cache/runtime.new" || exit
    local package packages=(containerd containernetworking-plugins runc)
    apt-get -qq download "${packages[@]}" || { apt_as_root update && apt-get -qq download "${packages[@]}"; }
    for package in *.deb; do dpkg-deb --extract "$package" .; done
    rm ./*.deb
  )
  mv "$cache/runtime.new" "$cache/runtime"
}
