package seamgate.before_tool.refunds

deny contains "amount must be a number" if {
	input.tool.name == "refund"
	not valid_amount
}

valid_amount if is_number(input.args.amount)

deny contains "amount must be positive" if {
	input.tool.name == "refund"
	input.args.amount <= 0
}

deny contains msg if {
	input.tool.name == "refund"
	input.args.amount > 1000
	msg := sprintf("refund %v is over the hard limit", [input.args.amount])
}

deny contains "unsupported currency" if {
	input.tool.name == "refund"
	not input.args.currency in {"USD", "EUR", "GBP"}
}

deny contains "session refund cap reached" if {
	input.tool.name == "refund"
	input.principal.attrs.session.refunded + input.args.amount > 2000
}

pause contains msg if {
	input.tool.name == "refund"
	input.args.amount > 100
	msg := sprintf("refund %v needs approval", [input.args.amount])
}

pause contains "refund without a prior lookup" if {
	input.tool.name == "refund"
	not looked_up
}

looked_up if {
	some call in input.principal.attrs.session.history
	call.tool == "lookup_order"
}
