# Keeps what the tools reveal. A failed call answers with plain text, and so teaches nothing.
package seamgate.after_tool.learn

import data.known

remember contains {"collection": "users", "key": input.args.user_id, "value": profile} if {
	input.tool.name == "get_user_details"
	is_object(input.result.json)
	profile := {
		"membership": input.result.json.membership,
		"payment_ids": object.keys(input.result.json.payment_methods),
	}
}

# A certificate that was just given is in the profile, though nobody has read it again.
remember contains {"collection": "certificates", "key": id, "value": input.args.user_id} if {
	input.tool.name == "send_certificate"
	some id in regex.find_n(`certificate_\d+`, input.result.text, 1)
}

# Looking up, booking, changing and cancelling all answer with the whole reservation.
reservation := input.result.json if {
	is_object(input.result.json)
	"reservation_id" in object.keys(input.result.json)
}

remember contains {"collection": "reservations", "key": reservation.reservation_id, "value": reservation} if reservation

# After a change of cabin the results still show the old one, so it is taken from the arguments.
remember contains {"collection": "cabins", "key": reservation.reservation_id, "value": input.args.cabin} if {
	input.tool.name in {"book_reservation", "update_reservation_flights"}
	reservation
}

remember contains {"collection": "changed", "key": reservation.reservation_id, "value": true} if {
	input.tool.name in {"cancel_reservation", "update_reservation_flights"}
	reservation
}

# A search for direct flights does not repeat the date.
offered contains object.union(flight, {"date": input.args.date}) if {
	input.tool.name == "search_direct_flight"
	is_array(input.result.json)
	some flight in input.result.json
}

offered contains flight if {
	input.tool.name == "search_onestop_flight"
	is_array(input.result.json)
	some connection in input.result.json
	some flight in connection
}

remember contains {"collection": "statuses", "key": known.departure(flight), "value": flight.status} if {
	some flight in offered
}

booked contains flight if {
	reservation
	some flight in reservation.flights
}

remember contains {"collection": "routes", "key": flight.flight_number, "value": route} if {
	some flight in (offered | booked)
	route := {"origin": flight.origin, "destination": flight.destination}
}
