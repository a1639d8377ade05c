package seamgate.before_tool.access

tools := {
	"support": {"lookup_order", "refund", "send_email", "read_file"},
	"engineer": {"read_file", "write_file", "shell", "http_get"},
	"analyst": {"read_file", "sql", "http_get"},
}

permitted if {
	some role in input.principal.roles
	input.tool.name in tools[role]
}

deny contains msg if {
	not permitted
	msg := sprintf("tool %s is not allowed for this role", [input.tool.name])
}

deny contains "principal is suspended" if input.principal.attrs.suspended

deny contains "tenant mismatch" if input.principal.tenant != input.principal.attrs.session.tenant

deny contains "production needs MFA" if {
	input.principal.attrs.context.env == "prod"
	not input.principal.attrs.mfa
}

deny contains "delegation is too deep" if input.principal.attrs.agent.depth > 3
