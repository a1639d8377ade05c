#!/bin/sh
# A pretend bank. It pays whatever it is sent, as often as it is sent, and is slow to answer.
set -eu
read -r payment
printf '%s %s\n' "$SEAMGATE_IDEMPOTENCY_KEY" "$payment" >> bank/payments.log
sleep 2
printf '{"paid": %s}\n' "$payment"
