package seamgate.before_tool.cancellations

import data.known

cancelling := known.reservation(input.args.reservation_id) if input.tool.name == "cancel_reservation"

flown(flight) if known.status(flight) in {"flying", "landed"}

flown(flight) if {
	known.is_past(flight)
	known.status(flight) == "unknown"
}

partly_flown if {
	some flight in cancelling.flights
	flown(flight)
}

deny contains "part of this trip has been flown; transfer the customer to a human agent" if {
	cancelling
	partly_flown
}

refundable if cancelling.cabin == "business"

# Whether the reason is one that the insurance covers is not in any call.
refundable if cancelling.insurance == "yes"

refundable if {
	booked := time.parse_rfc3339_ns(concat("", [cancelling.created_at, "Z"]))
	time.parse_rfc3339_ns(input.now) - booked <= time.parse_duration_ns("24h")
}

refundable if {
	some flight in cancelling.flights
	known.status(flight) == "cancelled"
}

deny contains "after 24 hours, an economy trip without insurance is cancelled only if the airline cancelled a flight" if {
	cancelling
	not refundable
}
