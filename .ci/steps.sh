# shellcheck shell=bash
# Sourced by .ci/run: timed steps, and one job that goes on beside them.

step() {
    local started=$SECONDS
    printf '\n== %s\n' "$*"
    "$@"
    printf -- '-- %d s: %s\n' "$((SECONDS - started))" "$*"
}

# Runs a command with its output held back. However this script ends, the command ends too, and its
# output is shown.
start_background() {
    background_log=$(mktemp)
    local log
    exec {log}>"$background_log"
    # Each of the job's processes inherits this lock, so it is free only when all have ended.
    flock "$log"
    # A process group of its own, so that one signal reaches them all.
    set -m
    "$@" </dev/null >&"$log" 2>&1 &
    background=$!
    set +m
    exec {log}>&-
    trap 'end_background; echo "That was cut short: the failure is above \"In the background\"" >&2' EXIT
}

# Fails if the command did.
await_background() {
    local status=0
    wait "$background" || status=$?
    end_background
    if [ "$status" != 0 ]; then
        echo "The last step above failed in the background, with exit code $status" >&2
    fi
    return "$status"
}

end_background() {
    trap - EXIT
    kill -- "-$background" 2>/dev/null || true
    flock --wait 600 "$background_log" true || echo "Part of process group $background still runs" >&2
    printf '\n== In the background:\n'
    cat "$background_log"
    rm "$background_log"
}
