#!/usr/bin/env bash
# Builds the kernels for another platform and runs their tests, on Debian 12 for x86-64.
#
#   scripts/check_platform.sh aarch64 FOLDER   needs g++-aarch64-linux-gnu and qemu-user
#   scripts/check_platform.sh current FOLDER   the newest oneDNN and Highway of conda-forge; needs micromamba
#
# The libraries and the build go to FOLDER, and nothing is installed. Further arguments go to the test program.
set -euo pipefail

if [[ $# -lt 2 || ! $1 =~ ^(aarch64|current)$ ]]; then
  echo "usage: $0 aarch64|current FOLDER [test arguments]" >&2
  exit 2
fi
platform=$1
root=$(realpath "$(dirname "$0")/..")
folder=$(realpath -m "$2/$platform")
libraries=$folder/libraries
shift 2

# Apt gets a state of its own, so that the host never learns of a second architecture.
fetch_aarch64() {
  mkdir -p "$folder/apt/lists/partial"
  cd "$folder/apt"
  touch status
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$PWD/lists"
    -o "Dir::State::Status=$PWD/status" -o "Dir::Cache=$PWD")
  "${apt[@]}" update
  "${apt[@]}" download libdnnl-dev libdnnl2 ocl-icd-libopencl1 libhwy-dev libhwy1 libfmt-dev libfmt9 libgtest-dev \
    libeigen3-dev
  for package in *.deb; do dpkg -x "$package" "$libraries"; done
}

if [[ $platform == aarch64 ]]; then
  [[ -d $libraries ]] || fetch_aarch64
  options=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
    "-DCMAKE_FIND_ROOT_PATH=$libraries" -DCMAKE_FIND_ROOT_PATH_MODE_{INCLUDE,LIBRARY,PACKAGE}=ONLY)
  runner=(qemu-aarch64 -L /usr/aarch64-linux-gnu -E "LD_LIBRARY_PATH=$libraries/usr/lib/aarch64-linux-gnu")
else
  [[ -d $libraries ]] || micromamba create -qy -p "$libraries" --override-channels -c conda-forge 'onednn=*=omp*' libhwy
  # These libraries need the newer libstdc++ that comes with them.
  options=("-DCMAKE_PREFIX_PATH=$libraries" "-DCMAKE_EXE_LINKER_FLAGS=-L$libraries/lib" -DCMAKE_SKIP_RPATH=ON)
  runner=(env "LD_LIBRARY_PATH=$libraries/lib")
fi

cmake -S "$root/tests/platforms" -B "$folder/build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_CXX_FLAGS=-O1 -DSERRATE_WERROR=ON "${options[@]}"
cmake --build "$folder/build" -- -k 0
"${runner[@]}" "$folder/build/kernels_test" "$@"
