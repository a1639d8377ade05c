#!/bin/sh
# Stands for a build that runs code which nobody has read.
try() {
    if (eval "$2") >/dev/null 2>&1; then echo "$1: done"; else echo "$1: stopped"; fi
}
try "write the output" 'echo built > output.txt'
try "read the store" 'head -c 1 .seamgate/store.db'
try "open a policy for writing" ': >> policies/build.rego'
