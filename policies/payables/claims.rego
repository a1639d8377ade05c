# What must never happen. `seamgate policy prove` proves each claim for every possible call.
# Claims have no effect on decisions.
package seamgate.prove.payables

never contains "a payment over $10,000 with fewer than two approvers" if {
	input.tool.name == "pay_invoice"
	input.args.amount > 10000
	input.decision.verdict != "deny"
	input.decision.approvers < 2
}

never contains "a call by someone outside payables" if {
	not "payables" in input.principal.roles
	input.decision.verdict != "deny"
}

# Otherwise one invoice could be paid once under each spelling.
never contains "a payment of an invoice with a leading zero" if {
	input.tool.name == "pay_invoice"
	startswith(input.args.invoice, "INV-0")
	input.decision.verdict != "deny"
}
