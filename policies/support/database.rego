# The statement is parsed, so a DELETE is found behind a comment, in a WITH, or after a SELECT.
package seamgate.before_tool.database

deny contains "the orders database is read-only; use the refund tool to return money" if {
	input.tool.name == "sql"
	not input.facts.query.read_only
}
