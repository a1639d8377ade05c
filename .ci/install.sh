# shellcheck shell=bash
# Sourced by each script in install.d. A script installs one tool at a pinned version into $prefix,
# and puts its commands in $bin. It does nothing if it has already run and has not changed since.
set -euo pipefail

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/target/tools
prefix=$tools/$(basename "$0")
bin=$tools/bin

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif [ -t 0 ]; then
        sudo "$@"
    else
        # In the background, a question would wait for ever.
        sudo --non-interactive "$@"
    fi
}

# apt fails at once if another process is fetching lists or packages, so this keeps trying.
patient_apt() {
    as_root true || return
    for _ in {1..12}; do
        as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=10 "$@" && return
        sleep 10
    done
    return 1
}

# Installs Debian packages on the machine itself, with their dependencies.
install_debian() {
    patient_apt update
    patient_apt install --no-install-recommends --download-only "$@"
    # Stopped halfway, dpkg would leave the machine's packages broken.
    (trap '' TERM && patient_apt install --no-install-recommends "$@" >/dev/null)
}

# Unpacks Debian packages, each given as NAME=VERSION, into $prefix, without their dependencies.
unpack_debian() (
    mkdir -p "$prefix/debs"
    cd "$prefix/debs"
    # A new machine has no package lists.
    apt-get download -qq "$@" 2>/dev/null || { patient_apt update && apt-get download -qq "$@"; }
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
