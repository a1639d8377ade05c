# Who may call what. A tool that no `allow` rule grants is denied.
package seamgate.before_tool.access

allow if {
	input.tool.name in {"sql", "refund"}
	"support" in input.principal.roles
}

# Anyone on staff may ask for a document. Whether they get it depends on its label: documents.rego.
allow if {
	input.tool.name == "read_document"
	some role in input.principal.roles
	role in {"support", "manager", "executive", "contractor"}
}
