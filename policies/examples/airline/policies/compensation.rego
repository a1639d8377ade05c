package seamgate.before_tool.compensation

import data.known

# Dollars for each passenger: for a delayed flight, and for a cancelled one.
rates := {50, 100}

# The call names no reservation, so it may be for any of the customer's that has been seen.
candidates := known.reservations_of(input.args.user_id) if input.tool.name == "send_certificate"

regular_member if {
	input.tool.name == "send_certificate"
	profile := known.user(input.args.user_id)
	profile.membership == "regular"
}

qualifies(_) if not regular_member

qualifies(reservation) if reservation.insurance == "yes"

qualifies(reservation) if reservation.cabin == "business"

party_sizes := numbers.range(1, 5) if {
	count(candidates) == 0
} else := [count(reservation.passengers) | some reservation in candidates; qualifies(reservation)]

deny contains "a regular member who flies economy without insurance gets no compensation" if {
	input.tool.name == "send_certificate"
	count(party_sizes) == 0
}

deny contains "compensation is $100 a passenger for a cancelled flight, or $50 for a delayed one" if {
	input.tool.name == "send_certificate"
	count(party_sizes) > 0
	not input.args.amount in {(rate * size) | some rate in rates; some size in party_sizes}
}
