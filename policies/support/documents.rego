# The label comes from the system of record, so it is checked on the way back, before the model
# sees a word. A label that is not listed here can be read by nobody.
package seamgate.after_tool.documents

readers := {
	"public": {"support", "manager", "executive", "contractor"},
	"internal": {"support", "manager", "executive"},
	"executive": {"executive"},
}

deny contains "your role may not read this document" if {
	input.tool.name == "read_document"
	not input.result.is_error
	some document in input.result.json.rows
	not may_read(document)
}

may_read(document) if {
	some role in input.principal.roles
	role in readers[document.label]
}
