package seamgate.before_tool.refunds

allow if {
	input.tool.name == "refund"
	"support" in input.principal.roles
}

pause contains "refunds over $100 need a manager" if input.args.amount > 100
