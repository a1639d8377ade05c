# What must never happen. `seamgate policy prove` proves each claim for every possible call, whatever
# the look-ups find and whatever is remembered. Claims have no effect on decisions.
package seamgate.prove.back_office

goes_ahead if input.decision.verdict != "deny"

never contains "a refund of an order that was charged back" if {
	input.tool.name == "refund"
	input.lookups.order.status == "charged_back"
	goes_ahead
}

# This is about one refund. That several do not add up to more is the job of the budget `per_order`.
never contains "a refund of more than was paid" if {
	input.tool.name == "refund"
	input.args.amount > input.lookups.order.paid
	goes_ahead
}

never contains "a refund over $500 that nobody approved" if {
	input.tool.name == "refund"
	input.args.amount > 500
	input.decision.verdict == "allow"
}

never contains "a payment by whoever created the vendor" if {
	input.tool.name == "pay"
	input.principal.id == input.lookups.vendor.created_by
	goes_ahead
}

never contains "a payment soon after a change of bank details" if {
	input.tool.name == "pay"
	input.state.bank_changed[input.lookups.vendor.id]
	goes_ahead
}
