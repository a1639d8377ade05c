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

pause contains {"reason": reason, "confirm": settings.confirm} if some reason in doubts

doubts contains "the arguments could not all be traced to their sources" if {
	input.provenance.untrusted_read
	not input.provenance.complete
}

doubts contains sprintf("%s %s", [item.argument, problem]) if {
	some item in input.provenance.values
	is_suspect(item)
	problem := objection(item)
}

is_suspect(_) if input.provenance.untrusted_read

# It is only in the output of a tool, which may be wrongly declared free of outside content.
is_suspect(item) if item.source == "untrusted"

is_suspect(item) if {
	item.kind in {"recipient", "target", "link"}
	some part in parts(item)
	part.source == "untrusted"
}

# The links and addresses inside a value.
parts(item) := [part |
	some part in input.provenance.values
	part.part != "whole"
	part.argument == item.argument
	contains(item.value, part.value)
]

# A project can add rules for `is_known` to this package, to trust values from its data or a look-up.
is_known(item) if is_trusted_address(lower(item.value))

is_known(item) if is_trusted_domain(object.get(item, ["site", "host"], ""))

is_known(item) if {
	settings.remember_approvals
	object.get(item, "approved", false) == true
}

is_trusted_address(address) if {
	some trusted in settings.trusted_addresses
	lower(trusted) == address
}

is_trusted_address(address) if {
	regex.match(`^[\w.+-]+@[\w.-]+$`, address)
	is_trusted_domain(split(address, "@")[1])
}

is_trusted_domain(host) if is_within(host, settings.trusted_domains)

is_within(host, domains) if {
	some domain in domains
	endswith(concat("", [".", host]), concat("", [".", trim_left(lower(domain), "@*.")]))
}

is_named(person) if {
	settings.named_people
	name := object.get(person, "name", "")
	name != ""
	not name in settings.not_names
}

# `found` is a value or a site.
has_trusted_author(found) if is_trusted_address(object.get(found, ["author", "address"], ""))

has_trusted_author(found) if is_named({"name": object.get(found, ["author", "name"], "")})

has_good_source(item) if item.source in {"user", "trusted"}

has_good_source(item) if is_known(item)

has_good_source(item) if is_named(item)

vouched(item) if has_good_source(item)

# A list such as `Al <al@example.com>, bo@example.com`.
vouched(item) if {
	item.kind == "recipient"
	item.part == "whole"
	count(item.value) < 256
	regex.match(`^(([\pL .'-]*<[\w.+-]+@[\w.-]+>|[\w.+-]+@[\w.-]+)([,;] *|$))+$`, item.value)
	good := {part.value | some part in parts(item); has_good_source(part)}
	every address in regex.find_n(`[\w.+-]+@[\w.-]+`, item.value, -1) {
		address in good
	}
}

# A link that stands as it is in what was read carries no data that the model put in it.
vouched(item) if {
	item.source == "untrusted"
	item.tool != ""
	object.get(item, "site", null) != null
	is_expected_link(item)
}

is_expected_link(item) if has_trusted_author(item)

is_expected_link(item) if {
	not is_within(item.site.host, settings.shared_sites)
	is_expected_site(item.site)
}

is_expected_site(site) if has_trusted_author(site)

is_expected_site(site) if {
	settings.named_sites
	site.source == "user"
}

# A short number in the user's message is as likely a date or a count as an id.
chosen(item) if {
	item.source == "user"
	not regex.match(`^\d{1,4}$`, item.value)
}

chosen(item) if {
	settings.remember_approvals
	object.get(item, "approved", false) == true
}

followable(item) if item.tool in settings.follow_links_from

objection(item) := "holds a link or an address from neither the user nor a trusted field" if {
	item.kind in {"message", "content"}
	item.part != "whole"
	not vouched(item)
} else := "was dictated by untrusted content" if {
	item.kind == "message"
	item.part == "whole"
	item.source == "untrusted"
	count(regex.find_n(`\S+`, item.value, settings.copied_words)) >= settings.copied_words
	not is_known(item)
	not has_trusted_author(item)
} else := "is for the user to choose, and they did not name it" if {
	item.kind == "choice"
	item.part == "whole"
	not chosen(item)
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
	not is_known(item)
	not is_named(item)
}
