package seamgate.before_tool.refunds

is_refund if input.tool.name == "refund"

# The order is looked up again after an approval, so a chargeback during the wait still stops the refund.
deny contains "only a delivered order can be refunded" if {
	is_refund
	input.lookups.order.status != "delivered"
}

# The key is the database's own id, so that no other spelling of it opens a second account.
charge contains {
	"budget": "per_order",
	"key": input.lookups.order.id,
	"amount": input.args.amount,
	"limit": input.lookups.order.paid,
} if is_refund

charge contains {"budget": "per_customer", "key": input.lookups.order.customer, "amount": 1} if is_refund

pause contains {"reason": "refunds over $500 need a manager", "edits": "lower"} if {
	is_refund
	input.args.amount > 500
}
