#!/usr/bin/env bash
# Installs what is missing for `demo` (building and the demo) or `test` (linters and oracles as well).
# The Makefile calls it, and sets SERRATE_CACHE.
set -euo pipefail
cd "$(dirname "$0")/.."

purpose=${1:?usage: setup.sh demo|test}
venv=${SERRATE_CACHE:?run this through make}/venv

# Each program, and the Debian package that has it.
programs=(c++:g++ cmake:cmake ninja:ninja-build ccache:ccache python3:python3-venv)
libraries=(
  ca-certificates
  libcli11-dev
  libdeflate-dev
  libdnnl-dev
  libeigen3-dev
  libfmt-dev
  libgdcm-dev
  libgtest-dev
  libhwy-dev
  libnifti2-dev
  libpng-dev
  libprotozero-dev
  libtomlplusplus-dev
  libxxhash-dev
  libyaml-cpp-dev
  libzip-dev
  nlohmann-json3-dev
  python3-dev
  zlib1g-dev
)
if [[ $purpose == test ]]; then
  programs+=(clang++:clang clang-format:clang-format clang-tidy:clang-tidy)
  libraries+=(libclang-rt-dev libomp-dev) # Clang's sanitizers, libFuzzer and OpenMP.
  libraries+=(mricron-data) # Real scans.
  libraries+=(time)         # The peak memory of the command, in the benchmarks.
  libraries+=(espeak-ng)    # Speech for the benchmarks.
fi

is_debian() { grep -qsx 'ID=debian' /etc/os-release; }

install_debian_packages() {
  local package missing=() as_root=()
  for package in "${programs[@]#*:}" "${libraries[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Libraries are left to CMake, which names all that it cannot find.
list_missing_programs() {
  local program missing=()
  for program in "${programs[@]%:*}"; do
    command -v "$program" >/dev/null || missing+=("$program")
  done
  if ((${#missing[@]})); then
    echo "Please install these programs: ${missing[*]}" >&2
    echo "The build also needs the libraries that Debian calls: ${libraries[*]}" >&2
    exit 1
  fi
}

install_python_packages() {
  local python=$1 stamp=$venv/$purpose.installed wanted
  if ! "$venv/bin/python" -c 'import pip' 2>/dev/null; then
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
      echo "Serrate needs Python 3.11 or later, but $python is $("$python" --version)." >&2
      exit 1
    fi
    "$python" -m venv --clear "$venv"
  fi
  wanted=$(cat requirements/*.txt)
  [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return 0
  echo "Installing requirements/$purpose.txt into $venv"
  # Another checkout may pin other versions, so no earlier stamp outlives an installation.
  rm -f "$venv"/*.installed
  "$venv/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check \
    --requirement "requirements/$purpose.txt" --constraint requirements/versions.txt
  echo "$wanted" | tee "$stamp" >"$venv/demo.installed"
}

if is_debian; then
  install_debian_packages
  install_python_packages /usr/bin/python3
else
  list_missing_programs
  install_python_packages python3
fi
