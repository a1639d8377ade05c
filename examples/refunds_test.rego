package refunds_test

import data.seamgate.before_tool.refunds

refund(role, amount) := {"tool": {"name": "refund"}, "principal": {"roles": [role]}, "args": {"amount": amount}}

test_support_may_refund if refunds.allow with input as refund("support", 100)

test_others_may_not if not refunds.allow with input as refund("contractor", 100)

test_a_small_refund_needs_nobody if count(refunds.pause) == 0 with input as refund("support", 100)

test_a_larger_one_needs_a_manager if count(refunds.pause) == 1 with input as refund("support", 101)

test_anyone_may_calculate if refunds.allow with input as {"tool": {"name": "calculator"}}
