#!/bin/sh
# The reconcile probe: looks for a payment by the reference that it was sent with.
# If the bank's log cannot be read, this fails, and the outcome stays unknown.
set -eu
while read -r reference payment; do
	if [ "$reference" = "$SEAMGATE_IDEMPOTENCY_KEY" ]; then
		printf '{"happened": true, "result": {"paid": %s}}\n' "$payment"
		exit
	fi
done < bank/payments.log
echo '{"happened": false}'
