package seamgate.before_tool.tools

allow if "support" in input.principal.roles

pause contains "over $100 needs a manager" if {
	input.tool.name == "pay"
	input.args.amount > 100
}

deny contains "over $5,000 goes through “finance”" if {
	input.tool.name == "pay"
	input.args.amount > 5000
}

cap contains {"path": "args.limit", "max": 10} if input.tool.name == "search"

mask contains {"path": "args.link", "pattern": `secret`} if input.tool.name == "send"
