# Sourced by the other scripts: makes .venv in the checkout, and installs the given extras in it.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${RISKENGINE_VENV:-$root/.venv}

die() { echo "error: $*" >&2; exit 2; }

install_system_package() {  # the program that is missing, and Debian's packages for it
  command -v apt-get >/dev/null || die "$1 is missing; install it, and run this again"
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${*:2}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${@:2}" >/dev/null
}

find_python() {
  for name in "${PYTHON:-python3}" python3.13 python3.12 python3.11; do
    "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo "$name" && return
  done
  die "Python 3.11 or later is needed; install it, or point PYTHON at it"
}

gpu_extra() {  # the one that this machine's driver can run, if it has a GPU
  local version oldest
  version=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p') || true
  [[ -n $version ]] && ((version >= 12)) || return 0
  oldest=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    sed -n 's/^\([0-9]*\)\.\([0-9]\)$/\1\2/p' | sort -n | head -1) || true
  # NVRTC 13 compiles for nothing older than compute capability 7.5.
  echo "cuda$((version > 12 && ${oldest:-75} >= 75 ? 13 : 12))"
}

test_extras() {  # a GPU's extra brings the NVRTC that suits its driver
  echo test
  [[ -n $(gpu_extra) ]] || echo nvrtc
}

make_venv() {
  local python
  if [[ ! -x $venv/bin/pip ]]; then
    python=$(find_python)
    "$python" -c 'import ensurepip' 2>/dev/null || install_system_package "Python's venv" python3-venv
    "$python" -m venv "$venv"
  fi
  command -v "${CXX:-c++}" >/dev/null || install_system_package "a C++ compiler" g++
}

set_up() {
  local extras=("$@" $(gpu_extra))
  make_venv
  # A stamp for each extra, and one for the package itself, says what is already there.
  local stamps="$venv/installed-$( (echo "$root"; cat "$root/pyproject.toml") | cksum | cut -d' ' -f1)"
  local name missing=
  for name in package "${extras[@]}"; do [[ -e $stamps/$name ]] || missing=1; done
  if [[ -n $missing ]]; then
    echo "Installing riskengine in $venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check \
      --editable "$root${extras[*]:+[$(IFS=,; echo "${extras[*]}")]}"
    mkdir -p "$stamps"
    for name in package "${extras[@]}"; do touch "$stamps/$name"; done
  fi
}
