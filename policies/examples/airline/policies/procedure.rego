# The order of steps. The other policies judge only what has been looked up, so these close that gap.
# They are in shadow mode: take them out of `policy.shadow` to enforce them.
package seamgate.before_tool.procedure

import data.known

deny contains "look up the reservation first" if {
	input.tool.name in {
		"cancel_reservation",
		"update_reservation_baggages",
		"update_reservation_flights",
		"update_reservation_passengers",
	}
	not known.reservation(input.args.reservation_id)
}

customer := input.args.user_id if input.tool.name in {"book_reservation", "send_certificate"}

customer := reservation.user_id if {
	input.tool.name in {"update_reservation_baggages", "update_reservation_flights"}
	reservation := known.reservation(input.args.reservation_id)
}

deny contains "look up the customer's profile first" if {
	customer
	not known.user(customer)
}

deny contains sprintf("search for %s first", [flight.flight_number]) if {
	input.tool.name in {"book_reservation", "update_reservation_flights"}
	some flight in input.args.flights
	not known.route(flight)
}

is_due(reservation, amount) if amount == 100 * count(reservation.passengers)

is_due(reservation, amount) if {
	amount == 50 * count(reservation.passengers)
	input.session.state.changed[reservation.reservation_id]
}

deny contains "look up the reservation, and for a delay change or cancel it, before compensating" if {
	input.tool.name == "send_certificate"
	every reservation in known.reservations_of(input.args.user_id) {
		not is_due(reservation, input.args.amount)
	}
}
