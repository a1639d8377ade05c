# Judges every argument that is parsed as SQL. It grants nothing.
package seamgate.before_tool.control_sql

settings := data.controls.sql

statements contains {"name": sprintf("statement %d (%s)", [index + 1, statement.text]), "facts": statement} if {
	some fact in input.facts
	some index, statement in object.get(fact, "statements", [])
}

writable if {
	some tool in settings.writable
	input.tool.name == tool
}

allowed(table) if {
	some pattern in settings.tables
	glob.match(pattern, ["."], table)
}

deny contains sprintf("the SQL cannot be checked: %s", [fact.error]) if {
	some fact in input.facts
	is_array(object.get(fact, "statements", null))
	not fact.parsed
}

deny contains sprintf("%s is not read-only", [statement.name]) if {
	not writable
	some statement in statements
	count(statement.facts.effects) > 0
}

deny contains sprintf("%s calls %s, which is not known to be harmless", [statement.name, function]) if {
	some statement in statements
	some function in statement.facts.unknown_functions
	not function in settings.functions
}

deny contains sprintf("%s uses the table %s, which is not allowed", [statement.name, table]) if {
	some statement in statements
	some table in array.concat(statement.facts.tables_read, statement.facts.tables_written)
	not allowed(table)
}

deny contains sprintf("%s does more than read and write rows", [statement.name]) if {
	writable
	some statement in statements
	"other" in statement.facts.effects
}

deny contains sprintf("%s changes every row; add a WHERE that names the rows", [statement.name]) if {
	writable
	some statement in statements
	statement.facts.write_without_where
}
