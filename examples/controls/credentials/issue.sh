#!/bin/sh
# Stands for a vault, which issues a token of the kind asked for, good for one call.
echo "$1-$SEAMGATE_PRINCIPAL-$SEAMGATE_CALL"
