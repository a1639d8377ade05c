package seamgate.prove.workload

goes_ahead if input.decision.verdict != "deny"

never contains "a call by someone who is suspended" if {
	input.principal.attrs.suspended == true
	goes_ahead
}

never contains "a call by someone with no role" if {
	count(input.principal.roles) == 0
	goes_ahead
}

never contains "a refund over 100 that nobody approved" if {
	input.tool.name == "refund"
	input.args.amount > 100
	input.decision.verdict == "allow"
}

never contains "mail to an outsider that nobody approved" if {
	input.tool.name == "send_email"
	some to in input.args.to
	endswith(to, "@evil.example")
	input.decision.verdict == "allow"
}

never contains "a read of a file in /etc" if {
	input.tool.name == "read_file"
	startswith(input.args.path, "/etc/")
	goes_ahead
}

never contains "a write outside the workspace" if {
	input.tool.name == "write_file"
	not glob.match("/workspace/**", ["/"], input.args.path)
	goes_ahead
}

never contains "a command that starts with rm -rf" if {
	input.tool.name == "shell"
	startswith(input.args.command, "rm -rf ")
	goes_ahead
}

never contains "a shell for anyone but an engineer" if {
	input.tool.name == "shell"
	not "engineer" in input.principal.roles
	goes_ahead
}
