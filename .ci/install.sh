# shellcheck shell=bash
# Sourced by each script in install.d. A script installs one tool at a pinned version into $prefix,
# and puts its commands in $bin. It does nothing if it has already run and has not changed since.
set -euo pipefail

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/target/tools
prefix=$tools/$(basename "$0")
bin=$tools/bin

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Unpacks Debian packages, each given as NAME=VERSION, into $prefix, without their dependencies.
unpack_debian() (
    mkdir -p "$prefix/debs"
    cd "$prefix/debs"
    # A new machine has no package lists.
    apt-get download -qq "$@" 2>/dev/null || { as_root apt-get update -qq && apt-get download -qq "$@"; }
    for package in *.deb; do
        dpkg-deb --extract "$package" "$prefix"
    done
    rm -r "$prefix/debs"
)

# Makes $prefix a virtual environment with the packages given, each as NAME==VERSION.
python_environment() {
    python3 -m venv --without-pip "$prefix"
    python3 -m pip --python "$prefix/bin/python" install --quiet --disable-pip-version-check --no-compile "$@"
}

# Runs the function named, unless it has already succeeded for this script in this place.
once() {
    local stamp
    stamp=$({ echo "$prefix" && cat "$0"; } | sha256sum)
    if [ "$(cat "$prefix/installed" 2>/dev/null)" != "$stamp" ]; then
        rm -rf "$prefix"
        mkdir -p "$prefix" "$bin"
        "$1"
        echo "$stamp" >"$prefix/installed"
    fi
}
