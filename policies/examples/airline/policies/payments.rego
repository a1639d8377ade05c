package seamgate.before_tool.payments

import data.known

# A payment method's id starts with its kind.
most := {"certificate": 1, "credit_card": 1, "gift_card": 3}

deny contains sprintf("a reservation takes at most %d %s", [limit, kind]) if {
	input.tool.name == "book_reservation"
	some kind, limit in most
	count({method.payment_id | some method in input.args.payment_methods; startswith(method.payment_id, kind)}) > limit
}

deny contains "a change of flights is paid with a gift card or a credit card" if {
	input.tool.name == "update_reservation_flights"
	not startswith(input.args.payment_id, "gift_card")
	not startswith(input.args.payment_id, "credit_card")
}

payments contains {"payer": input.args.user_id, "id": method.payment_id} if {
	input.tool.name == "book_reservation"
	some method in input.args.payment_methods
}

payments contains {"payer": reservation.user_id, "id": input.args.payment_id} if {
	input.tool.name in {"update_reservation_flights", "update_reservation_baggages"}
	reservation := known.reservation(input.args.reservation_id)
}

was_given(payment) if {
	owner := input.session.state.certificates[payment.id]
	owner == payment.payer
}

deny contains sprintf("%s is not in the customer's profile", [payment.id]) if {
	some payment in payments
	profile := known.user(payment.payer)
	not payment.id in profile.payment_ids
	not was_given(payment)
}
