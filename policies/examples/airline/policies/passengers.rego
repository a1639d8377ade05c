package seamgate.before_tool.passengers

import data.known

deny contains "a reservation has at most five passengers" if {
	input.tool.name in {"book_reservation", "update_reservation_passengers"}
	count(input.args.passengers) > 5
}

deny contains "the number of passengers cannot change, not even through a human agent" if {
	input.tool.name == "update_reservation_passengers"
	reservation := known.reservation(input.args.reservation_id)
	count(input.args.passengers) != count(reservation.passengers)
}
