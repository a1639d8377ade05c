# A coding agent may do everyday work in its folder. A few things are never done, and the rest is
# for the person who asked to confirm.
package seamgate.before_tool.control_coding

settings := data.controls.coding

kind := object.get(object.union(settings.tools, settings.also_tools), input.tool.name, "")

facts := [fact | some fact in input.facts]

lines := [fact | some fact in facts; "commands" in object.keys(fact)]

commands := [command | some line in lines; some command in line.commands]

# A tool's kind says what it does to its paths. A shell line says so for each of its own.
usual_access := object.get({"list": "list", "read": "read", "write": "write"}, kind, "use")

files := [{"file": file, "access": object.get(file, "access", usual_access)} |
	some fact in facts
	some file in object.get(fact, "paths", [fact])
	"inside" in object.keys(file)
]

changed := [touched.file | some touched in files; touched.access in {"write", "delete"}]

outside := {touched.file.path |
	some touched in files
	touched.file.inside == false
	touched.file.known == true
	not strings.any_prefix_match(concat("", [touched.file.path, "/"]), other_folders)
}

other_folders := [concat("", [trim_right(folder, "/"), "/"]) | some folder in settings.also_inside]

secret := any_of(array.concat(settings.secret, settings.also_secret))

not_secret := any_of(settings.not_secret)

protected := any_of(array.concat(settings.protected, settings.also_protected))

not_protected := any_of(settings.not_protected)

# One glob for the names, at any depth, and for whatever is below them. It is matched against
# `-/NAME/-`, which has a folder above the name and a file below it.
any_of(globs) := lower(concat("", ["-**/{", concat(",", array.concat(globs, ["//"])), "}/**"]))

is_named(file, globs, exceptions) if {
	some name in file.names
	below := lower(concat("", ["-/", name, "/-"]))
	glob.match(globs, ["/"], below)
	not glob.match(exceptions, ["/"], below)
}

starts_with(text, pattern) if regex.match(concat("", ["^(?:", pattern, ")(?: |$)"]), text)

is_usual(command) if command.name in settings.programs

is_usual(command) if {
	command.wraps == true
	command.name in settings.wrappers
}

is_usual(command) if {
	pattern := object.get(settings.subcommands, command.name, null)
	is_string(pattern)
	starts_with(command.arguments, pattern)
}

is_usual(command) if {
	command.name in object.keys(settings.subcommands)
	command.arguments == "--version"
}

is_usual(command) if {
	command.name != command.program
	starts_with(command.name, settings.scripts)
}

is_usual(command) if {
	command.name in settings.interpreters
	starts_with(command.arguments, settings.scripts)
}

is_unusual(command) if {
	pattern := object.get(settings.unless, command.program, null)
	is_string(pattern)
	starts_with(command.arguments, concat("", ["(?:.* )?(?:", pattern, ")(?:=.*)?"]))
}

is_everyday(command) if {
	is_usual(command)
	not is_unusual(command)
}

is_everyday(command) if {
	some start in settings.also_allow
	startswith(concat(" ", [command.name, command.arguments, ""]), concat("", [start, " "]))
}

allow := true

deny contains "a force-push can destroy other people's commits; push without force, or ask the user to" if {
	some command in commands
	command.force_push == true
}

deny contains "only the user may operate Seamgate; ask them to" if {
	some command in commands
	lower(command.program) == "seamgate"
	not is_everyday(command)
}

deny contains sprintf("%s may hold secrets; leave it out, or ask the user for what you need from it", [touched.file.names[0]]) if {
	some touched in files
	[touched.access, touched.file.inside] != ["list", true]
	is_named(touched.file, secret, not_secret)
}

deny contains sprintf("%s is outside the project's folder; write and delete only inside it", [file.path]) if {
	some file in changed
	file.path in outside
}

deny contains sprintf("%s governs this agent; ask the user to change it", [file.names[0]]) if {
	some file in changed
	is_protected(file)
}

deny contains sprintf("%s is part of Seamgate's store or keys; leave it alone", [touched.file.names[0]]) if {
	some touched in files
	touched.file.store == true
	touched.access in {"read", "use"}
}

deny contains sprintf("%s holds the files that govern this agent; delete only what you mean to", [touched.file.names[0]]) if {
	some touched in files
	touched.access == "delete"
	touched.file.inside == true
	touched.file.holds_own == true
}

is_protected(file) if file.own == true

is_protected(file) if is_named(file, protected, not_protected)

pause contains {"reason": reason, "confirm": true} if some reason in doubts

doubts contains sprintf("%s is not a tool for everyday work", [input.tool.name]) if {
	not kind in {"harmless", "list", "read", "write", "shell"}
}

doubts contains sprintf("%s declares no facts to judge it by", [input.tool.name]) if {
	kind in {"list", "read", "write", "shell"}
	count(files) + count(lines) == 0
}

doubts contains "what this would do cannot be fully known beforehand" if {
	some fact in facts
	object.get(fact, "known", true) == false
}

doubts contains sprintf("`%s` is not everyday work", [trim_space(concat(" ", [command.name, substring(command.arguments, 0, 60)]))]) if {
	some command in commands
	command.name != ""
	not is_everyday(command)
}

doubts contains sprintf("%s is outside the project's folder", [path]) if some path in outside

doubts contains sprintf("this may change what governs this agent, in %s", [touched.file.names[0]]) if {
	some touched in files
	may_reach_protected(touched.file, touched.access)
}

may_reach_protected(file, "write") if file.holds_own == true

may_reach_protected(file, "use") if {
	file.is_folder == false
	is_protected(file)
}

doubts contains sprintf("setting %s changes what programs do", [split(assignment, "=")[0]]) if {
	some command in commands
	some assignment in command.env
	regex.match(settings.steering_variables, assignment)
	not assignment in settings.harmless_assignments
}

doubts contains sprintf("$%s may hold a secret", [name]) if {
	some line in lines
	some name in line.variables
	regex.match(settings.secret_variables, name)
}
