package seamgate.before_tool.refunds

allow if {
	input.tool.name == "refund"
	"support" in input.principal.roles
}

allow if input.tool.name == "calculator"

pause contains "refunds over $100 need a manager" if {
	input.tool.name == "refund"
	input.args.amount > 100
}
