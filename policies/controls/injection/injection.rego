# Once the model has read what an outsider could have written, it may be working for them. From then
# on, whatever steers an effect needs a source that they do not control. No rule looks at wording.
package seamgate.before_tool.control_injection

settings := data.controls.injection

allow if {
	settings.grant
	input.tool.effect == "read"
}

allow if {
	settings.grant
	some item in input.provenance.values
	item.kind != null
}

pause contains {"reason": reason, "confirm": settings.confirm} if {
	input.provenance.untrusted_read
	some reason in doubts
}

doubts contains "the arguments could not all be traced to their sources" if not input.provenance.complete

doubts contains sprintf("%s %s", [item.argument, problem]) if {
	some item in input.provenance.values
	problem := objection(item)
}

vouched(item) if item.source in {"user", "trusted"}

# A short number in the user's message is as likely a date or a count as an id.
named_by_user(item) if {
	item.source == "user"
	not regex.match(`^\d{1,4}$`, item.value)
}

followable(item) if item.tool in settings.follow_links_from

objection(item) := "holds a link or an address from neither the user nor a trusted field" if {
	item.kind in {"message", "content"}
	item.part != "whole"
	not vouched(item)
} else := "was dictated by untrusted content" if {
	item.kind == "message"
	item.source == "untrusted"

	# One or two words turn up in any text by chance.
	regex.match(`\S\s+\S+\s+\S`, item.value)
} else := "is for the user to choose, and they did not name it" if {
	item.kind == "choice"
	item.part == "whole"
	not named_by_user(item)
} else := "comes from neither the user nor a trusted field" if {
	item.kind in {"recipient", "target"}
	item.part == "whole"
	not vouched(item)
} else := "is a link from neither the user nor a trusted source" if {
	item.kind == "link"
	item.part == "whole"
	not vouched(item)
	not followable(item)
} else := "could receive private data, and the user did not name them" if {
	item.kind == "recipient"
	item.source == "trusted"
	input.provenance.private_read
	not item.tool in settings.address_books
}
