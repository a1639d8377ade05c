# shellcheck shell=bash
# Sourced by each script in install.d. As `.ci/install.sh`, but into target/peers.
. "$(dirname "${BASH_SOURCE[0]}")/../.ci/install.sh"

prefix=$(realpath --canonicalize-missing "$(dirname "$tools")/peers")/$(basename "$0")
