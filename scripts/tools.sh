# shellcheck shell=bash
# Sourced by the other scripts: moves to the checkout, and installs programs that are missing into a
# cache of their own, never into the system.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
cache=${POLICYC_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/policyc}

# need PROGRAM PACKAGE: puts PROGRAM on PATH, from that conda-forge package unless it is there already.
need() {
  command -v "$1" >/dev/null || from_conda_forge "$@"
}

from_conda_forge() {
  if [[ ! -x $cache/$2/bin/$1 ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "$0: $1 from $2 is missing. Put it on PATH, or install micromamba, with which this script gets it." >&2
      exit 2
    fi
    echo "Installing $2 in $cache" >&2
    micromamba create --yes --quiet --prefix "$cache/$2" --override-channels --channel conda-forge "$2" >&2
  fi
  PATH=$PATH:$cache/$2/bin
}

# Provides what tests/support starts: etcd, kube-apiserver, kubectl and Kyverno's CRDs.
need_cluster() {
  if [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
    PATH=$KUBEBUILDER_ASSETS:$PATH
  else
    need etcd etcd
    need kube-apiserver kubernetes-server=1.34.3
  fi
  # The tests compare with how kubectl reads files, and older releases refuse some.
  if [[ $(kubectl version --client 2>/dev/null) != *"Version: v1.3"[4-9]* ]]; then
    from_conda_forge kubectl kubernetes-client=1.34.3
    PATH=$cache/kubernetes-client=1.34.3/bin:$PATH
  fi

  if [[ -z ${KYVERNO_CRDS:-} && -d ../shared/corpus/kyverno-crds ]]; then
    KYVERNO_CRDS=$PWD/../shared/corpus/kyverno-crds
  elif [[ -z ${KYVERNO_CRDS:-} ]]; then
    local release=v1.19.0
    local clone=$cache/kyverno-$release
    KYVERNO_CRDS=$clone/config/crds
    if [[ ! -d $KYVERNO_CRDS ]]; then
      echo "Getting the CRDs of Kyverno $release; KYVERNO_CRDS can name a folder of them instead" >&2
      rm -rf "$clone"
      git -c advice.detachedHead=false clone --quiet --depth 1 --filter=blob:none --sparse \
        --branch "$release" https://github.com/kyverno/kyverno "$clone"
      git -C "$clone" sparse-checkout set config/crds
    fi
  fi
  export KYVERNO_CRDS
}

# need_python NAME REQUIREMENT...: puts first on PATH a virtual environment with these packages.
need_python() {
  local environment=$cache/python-$1
  shift
  if [[ $(cat "$environment/requirements" 2>/dev/null) != "$*" ]]; then
    python3 -m venv --clear "$environment"
    "$environment/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
    echo "$*" >"$environment/requirements"
  fi
  PATH=$environment/bin:$PATH
}

# Sets POLICYC to a development build, unless it names a binary already.
need_policyc() {
  if [[ -z ${POLICYC:-} ]]; then
    cargo build --locked --quiet
    POLICYC=${CARGO_TARGET_DIR:-target}/debug/policyc
  fi
  POLICYC=$(realpath "$POLICYC")
  export POLICYC
}

# check_go FOLDER: formatting and vet of one module.
check_go() {
  need go go
  local unformatted
  unformatted=$("$(go env GOROOT)/bin/gofmt" -l "$1")
  if [[ -n $unformatted ]]; then
    echo "run gofmt on: $unformatted" >&2
    exit 1
  fi
  go vet -C "$1" ./...
}
