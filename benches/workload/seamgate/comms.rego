package seamgate.before_tool.comms

deny contains "host is not on the allow-list" if {
	input.tool.name == "http_get"
	not input.args.host in {"docs.example.com", "api.example.com"}
}

deny contains "too many recipients" if {
	input.tool.name == "send_email"
	count(input.args.to) > 10
}

deny contains "body holds an SSN" if {
	input.tool.name == "send_email"
	regex.match(`[0-9]{3}-[0-9]{2}-[0-9]{4}`, input.args.body)
}

pause contains msg if {
	input.tool.name == "send_email"
	some to in input.args.to
	not endswith(to, "@example.com")
	msg := sprintf("external recipient %s", [to])
}

pause contains "egress after untrusted content" if {
	input.tool.name in {"send_email", "http_get"}
	"untrusted" in input.principal.attrs.session.labels
}
