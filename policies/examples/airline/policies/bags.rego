package seamgate.before_tool.bags

import data.known

# Until the profile is read, only what is wrong for every membership is denied.
membership(user_id) := profile.membership if {
	profile := known.user(user_id)
} else := "gold"

trip := input.args if input.tool.name == "book_reservation"

trip := known.reservation(input.args.reservation_id) if input.tool.name == "update_reservation_baggages"

deny contains sprintf("the free allowance is %d, so %d of the bags must be paid for", [free, extra]) if {
	input.tool.name in {"book_reservation", "update_reservation_baggages"}
	trip
	free := data.free_bags[membership(trip.user_id)][trip.cabin] * count(trip.passengers)
	extra := input.args.total_baggages - free
	input.args.nonfree_baggages < extra
}

deny contains "checked bags can be added, but not removed" if {
	input.tool.name == "update_reservation_baggages"
	trip
	input.args.total_baggages < trip.total_baggages
}
