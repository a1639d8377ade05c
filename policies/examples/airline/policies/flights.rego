package seamgate.before_tool.flights

import data.known

# The reservation whose flights would change. A change of cabin alone is open to all.
changing := reservation if {
	input.tool.name == "update_reservation_flights"
	reservation := known.reservation(input.args.reservation_id)
	known.departures(input.args.flights) != known.departures(reservation.flights)
}

deny contains "basic economy flights cannot be changed, though the cabin can" if {
	changing
	changing.cabin == "basic_economy"
}

wanted := input.args.flights if input.tool.name in {"book_reservation", "update_reservation_flights"}

last(flights) := flights[count(flights) - 1]

deny contains "a reservation needs at least one flight" if {
	wanted
	count(wanted) == 0
}

deny contains sprintf("the trip must still start at %s", [changing.origin]) if {
	changing
	some 0, flight in wanted
	route := known.route(flight)
	route.origin != changing.origin
}

# Also stops a change of trip type, and a change of cabin for only some of the flights.
deny contains sprintf("the trip must still end at %s; list every flight, changed or not", [end]) if {
	changing
	count(wanted) > 0
	end := object.get({"round_trip": changing.origin}, changing.flight_type, changing.destination)
	route := known.route(last(wanted))
	route.destination != end
}

deny contains sprintf("the round trip must still go to %s", [changing.destination]) if {
	changing
	changing.flight_type == "round_trip"
	count(wanted) > 0
	every flight in wanted {
		route := known.route(flight)
		route.destination != changing.destination
	}
}

added contains flight if {
	input.tool.name == "book_reservation"
	some flight in wanted
}

added contains flight if {
	changing
	some flight in wanted
	not known.departure(flight) in known.departures(changing.flights)
}

deny contains sprintf("%s is in the past, and cannot be booked", [known.departure(flight)]) if {
	some flight in added
	known.is_past(flight)
}

deny contains sprintf("%s is %s, and cannot be booked", [known.departure(flight), known.status(flight)]) if {
	some flight in added
	not known.status(flight) in {"available", "unknown"}
}
