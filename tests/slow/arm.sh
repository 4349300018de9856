#!/usr/bin/env bash
# Cross-compiles a copy of the checkout for aarch64, and runs the tests of the kernels on it under qemu.
# Needs Debian, with g++-aarch64-linux-gnu and qemu-user. Arguments: the Python to build with, then any for pytest.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
shift
cd "$(dirname "$0")/../.."
work=$PWD/build/arm root=$PWD/build/arm/root

if [ ! -d "$root" ]; then
    mkdir -p "$work"/apt/{lists/partial,archives/partial}
    touch "$work/apt/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
        -o Dir::State="$work/apt" -o Dir::State::status="$work/apt/status" -o Dir::Cache="$work/apt")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
    for package in "$work"/apt/archives/*.deb; do dpkg --extract "$package" "$root"; done
fi
arm_python=(qemu-aarch64 -L "$root" "$root/usr/bin/python3")
version=$("${arm_python[@]}" -c 'import sysconfig; print(sysconfig.get_python_version())')
[ -d "$work/packages" ] || "$python" -m pip install --quiet --target "$work/packages" --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --python-version "$version" \
    numpy pytest scipy tqdm pillow ml_dtypes urllib3

mkdir -p "$work/checkout"
git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -T - -c | tar -x -C "$work/checkout"
cd "$work/checkout"
compiler=aarch64-linux-gnu-g++
CC=$compiler CXX=$compiler LDSHARED="$compiler -shared" LDCXXSHARED="$compiler -shared" \
    CPPFLAGS="-I$root/usr/include/python$version -idirafter $root/usr/include" \
    SETUPTOOLS_EXT_SUFFIX=".cpython-${version/./}-aarch64-linux-gnu.so" "$python" setup.py --quiet build_ext --inplace

export PYTHONPATH=$PWD/build/tree:$work/packages OPENBLAS_NUM_THREADS=1
"${arm_python[@]}" -c 'from glueball.pyx import kernels; print("instruction sets:", *kernels.instruction_sets())'
# The modules that run on each instruction set are those of the kernels.
[ $# -gt 0 ] || set -- $(grep -rl --include="test_*.py" instruction_set tests/{backends,nd,graph})
exec "${arm_python[@]}" -m pytest -m 'not gpu' "$@"
