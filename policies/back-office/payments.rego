package seamgate.before_tool.payments

is_payment if input.tool.name == "pay"

# It is remembered when the change is allowed, and so before the new account can be paid.
remember contains {
	"scope": "tenant",
	"collection": "bank_changed",
	"key": input.lookups.vendor.id,
	"value": input.now,
	"for": "7d",
} if input.tool.name == "change_bank_details"

deny contains "no payment within seven days of a change of bank details" if {
	is_payment
	input.state.bank_changed[input.lookups.vendor.id]
}

deny contains "whoever created a vendor cannot pay it" if {
	is_payment
	input.lookups.vendor.created_by == input.principal.id
}

charge contains {"budget": "payments", "amount": input.args.amount * input.lookups.rate.dollars} if is_payment
