# What must never happen. `seamgate policy prove` proves each claim for every possible call.
# Claims have no effect on decisions.
package seamgate.prove.support

never contains "a refund over $100 that nobody approved" if {
	input.tool.name == "refund"
	input.args.amount > 100
	input.decision.verdict != "deny"
	input.decision.approvers < 1
}

never contains "a refund over $5,000, whoever approves" if {
	input.tool.name == "refund"
	input.args.amount > 5000
	input.decision.verdict != "deny"
}

never contains "SQL that could write" if {
	input.tool.name == "sql"
	not input.facts.query.read_only
	input.decision.verdict != "deny"
}

never contains "anything but a document for someone outside support" if {
	input.tool.name != "read_document"
	not "support" in input.principal.roles
	input.decision.verdict != "deny"
}
