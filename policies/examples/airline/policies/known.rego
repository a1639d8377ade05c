# What the session has learnt. Each is undefined until a tool has shown it.
package known

user(id) := input.session.state.users[id]

reservation(id) := object.union(input.session.state.reservations[id], {"cabin": input.session.state.cabins[id]}) if {
	input.session.state.cabins[id]
} else := input.session.state.reservations[id]

reservations_of(user_id) := {reservation(id) |
	some id, seen in input.session.state.reservations
	seen.user_id == user_id
}

route(flight) := input.session.state.routes[flight.flight_number]

# Names one flight on one day.
departure(flight) := concat(" on ", [flight.flight_number, flight.date])

departures(flights) := {departure(flight) | some flight in flights}

status(flight) := input.session.state.statuses[departure(flight)] if {
	input.session.state.statuses[departure(flight)]
} else := "unknown"

# The airline's dates and times are taken to be in the zone of `input.now`.
is_past(flight) if flight.date < substring(input.now, 0, 10)
