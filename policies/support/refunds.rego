package seamgate.before_tool.refunds

pause contains {"reason": "refunds over $100 need a manager", "edits": "lower"} if {
	input.tool.name == "refund"
	input.args.amount > 100
}

deny contains "refunds over $5,000 go through finance" if {
	input.tool.name == "refund"
	input.args.amount > 5000
}

charge contains {"budget": "refunds", "amount": input.args.amount} if input.tool.name == "refund"
