package seamgate.before_tool.payments

allow if {
	input.tool.name == "pay_invoice"
	"payables" in input.principal.roles
}

pause contains {"reason": "payments over $10,000 need two controllers", "roles": ["controller"], "quorum": 2, "edits": "lower"} if {
	input.tool.name == "pay_invoice"
	input.args.amount > 10000
}

charge contains {"budget": "payments", "amount": input.args.amount} if input.tool.name == "pay_invoice"
