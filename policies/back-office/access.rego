package seamgate.before_tool.access

# `get_vendor` and `get_rate` are only look-ups, and a look-up needs no grant.
allow if {
	input.tool.name in {"get_order", "refund", "create_vendor", "change_bank_details", "pay"}
	"clerk" in input.principal.roles
}
