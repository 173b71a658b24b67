#!/usr/bin/env bash
# Installs Serrate outside the checkout, and uses it there. The Makefile calls it, after `make build`.
#   wheel  the wheel in dist/, and a C++ project against the CMake package
#   git    `pip install git+file://...` of the last commit
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
route=${1:?usage: check_packages.sh wheel|git}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH

"${SERRATE_CACHE:?run this through make}/venv/bin/python" -m venv "$scratch/venv"
install() {
  "$scratch/venv/bin/pip" install --quiet --disable-pip-version-check --constraint requirements/versions.txt "$@"
}
# The README's example needs these. The slower check takes the releases that a reader would get today.
if [[ $route == git ]]; then
  "$scratch/venv/bin/pip" install --quiet --disable-pip-version-check huggingface_hub 'tokenizers<1'
else
  install huggingface_hub tokenizers
fi
# For the series that check_installation.py writes.
install pillow pydicom
programs=()

if [[ $route == git ]]; then
  # With these the compiler's cache finds the objects of `make build`.
  export TMPDIR=$scratch CCACHE_BASEDIR=$scratch CXX=${CXX:-c++} CMAKE_CXX_COMPILER_LAUNCHER=ccache
  install "git+file://$root@$(git rev-parse HEAD)" \
    --config-settings build-dir=build/wheel --config-settings cmake.define.SERRATE_WERROR=ON
else
  install dist/serrate-*manylinux*.whl
  # The wheel may need nothing of this system but what every Linux has.
  needed=$(find "$scratch/venv" -type f \( -path '*/serrate/_core*.so' -o -path '*/serrate.scripts/*' \
    -o -path '*/serrate/serrate-dicom' \) -exec ldd {} +)
  if grep '=>' <<<"$needed" | grep -Ev "$scratch|lib(c|m|dl|expat|rt|pthread|gcc_s|stdc\+\+|z)\.so"; then
    echo "The wheel lacks these libraries." >&2
    exit 1
  fi
  packages=$(echo "$scratch"/venv/lib/python*/site-packages)
  for library in "$packages"/serrate.libs/* libeigen3 libprotozero libcli11 nlohmann-json3 nanobind; do
    name=$(basename "${library%-????????.so*}")
    if ! grep -qsi copyright "$packages"/serrate-*.dist-info/licenses/third-party/"$name.txt"; then
      echo "The wheel lacks the licence of $name." >&2
      exit 1
    fi
  done
  cmake --install build/release --prefix "$scratch/prefix" >/dev/null
  cp -r tests/package "$scratch/project"
  cmake --log-level=WARNING -S "$scratch/project" -B "$scratch/build" -DCMAKE_PREFIX_PATH="$scratch/prefix"
  cmake --build "$scratch/build"
  (cd "$scratch" && build/surface "$root/tests/runtime/encoder.onnx")
  programs=("$scratch/build/consumer")
fi

cd "$scratch"
venv/bin/python "$root/tests/package/check_installation.py" "${programs[@]}"
