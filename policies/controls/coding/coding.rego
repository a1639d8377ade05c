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

changes(access) if access in {"write", "delete"}

changed := [touched.file | some touched in files; changes(touched.access)]

# Logs from before this fact existed lack it.
location(file) := object.get(file, "location", file.path)

is_below(file, folders) if {
	some folder in folders
	some path in {file.path, location(file)}
	startswith(concat("", [path, "/"]), concat("", [trim_right(folder, "/"), "/"]))
}

is_at(file, globs) if {
	some pattern in globs
	glob.match(concat("", [pattern, "/**"]), ["/"], concat("", [location(file), "/-"]))
}

is_working_file(file) if {
	is_at(file, settings.working_files)
	not matches(location(file), any_of(settings.also_protected))
}

is_within_reach(file, _) if is_below(file, array.concat(settings.also_inside, ["$WORKTREE"]))

is_within_reach(file, _) if is_working_file(file)

is_within_reach(file, access) if {
	access in {"list", "read"}
	is_readable(file)
}

is_readable(file) if is_below(file, settings.also_readable)

is_readable(file) if is_at(file, settings.readable)

outside := [touched |
	some touched in files
	touched.file.inside == false
	touched.file.known == true
	not is_within_reach(touched.file, touched.access)
]

is_temporary(file) if startswith(location(file), "$TMPDIR/")

secret := any_of(array.concat(settings.secret, settings.also_secret))

not_secret := any_of(array.concat(settings.not_secret, settings.also_not_secret))

protected := any_of(array.concat(settings.protected, settings.also_protected))

not_protected := any_of(array.concat(settings.not_protected, settings.also_not_protected))

instructions := any_of(settings.instructions)

# One glob for the names, at any depth, and for whatever is below them. It is matched against
# `-/NAME/-`, which has a folder above the name and a file below it.
any_of(globs) := lower(concat("", ["-**/{", concat(",", array.concat(globs, ["//"])), "}/**"]))

matches(name, globs) if glob.match(globs, ["/"], lower(concat("", ["-/", name, "/-"])))

is_template(name) if regex.match(settings.templates, lower(name))

is_secret(file) if {
	some name in names(file)
	matches(name, secret)
	not matches(name, not_secret)
	not is_mere_template(name)
}

is_mere_template(name) if {
	is_template(name)
	not matches(name, any_of(settings.also_secret))
}

# A host's folder may be a link to one of another name.
names(file) := array.concat(file.names, [location(file)]) if startswith(location(file), "~/.")

else := file.names

# A worktree in a host's folder is judged like the project's own.
protected_names(file) := [name |
	some written in names(file)
	name := regex.replace(written, `^(.*/)?\.(claude|codex|gemini)/worktrees/[^/]+(/|$)`, "")
	matches(name, protected)
	not matches(name, not_protected)
	not is_working_file(file)
]

is_protected(file) if file.own == true

is_protected(file) if {
	some name in protected_names(file)
	not is_instruction(file, name)
}

is_instruction(file, name) if {
	file.inside == true
	matches(name, instructions)
	not matches(name, any_of(settings.also_protected))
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
	pattern := object.get(settings.task_runners, command.name, null)
	is_string(pattern)
	starts_with(command.arguments, replace(pattern, "TASK", concat("", ["(?:", settings.tasks, ")"])))
}

is_usual(command) if {
	command.name != command.program
	starts_with(command.name, settings.scripts)
}

is_usual(command) if {
	command.name in settings.interpreters
	starts_with(command.arguments, concat("", [settings.interpreter_options, "(?:", settings.scripts, ")"]))
}

is_unusual(command) if {
	pattern := object.get(settings.unless, command.program, null)
	is_string(pattern)
	starts_with(command.arguments, concat("", ["(?:.* )?(?:", pattern, ")(?:=.*)?"]))
}

# A task or a script is known only by its name and its arguments, so those must not say otherwise.
is_unusual(command) if {
	some word in job_words(command)
	word != "--release"
	is_outward(word)
}

is_outward(word) if {
	apart := lower(regex.replace(word, `([a-z])([A-Z])`, "${1}-${2}"))
	regex.match(concat("", [`(^|[/:=_,-])(?:`, settings.outward_words, `)($|[.:=_,-])`]), apart)
}

job_words(command) := split(text(command), " ") if {
	command.name != command.program
	not command.name in object.keys(settings.subcommands)
}

else := split(command.arguments, " ") if regex.match(`^(tox|nox|go run|cargo( [-+]\S+)* (r|run))( |$)`, text(command))

else := split(command.arguments, " ") if {
	command.name in settings.interpreters
	not regex.match(`(^| )-[mn] `, command.arguments)
}

else := array.concat(
	[word | some word in own_words(command); starts_with(word, settings.tasks)],
	regex.find_n(`--(deploy|publish|push|upload)\b`, command.arguments, -1),
) if command.name in object.keys(settings.task_runners)

else := []

own_words(command) := split(split(command.arguments, " -- ")[0], " ")

text(command) := trim_space(concat(" ", [command.name, command.arguments]))

is_everyday(command) if {
	is_usual(command)
	not is_unusual(command)
}

is_everyday(command) if {
	some start in settings.also_allow
	startswith(concat(" ", [command.name, command.arguments, ""]), concat("", [start, " "]))
	not is_guarded(substring(text(command), count(start), -1))
}

is_guarded(further) if {
	settings.confirm_risky_arguments
	is_risky(further)
}

is_risky(further) if starts_with(further, concat("", ["(?:.* )?(?:", settings.risky_arguments, ")"]))

# To other programs, `-d` often means "detach".
is_risky(further) if {
	some command in commands
	command.program == "git"
	"-d" in split(further, " ")
}

is_risky(further) if {
	some word in split(further, " ")
	is_outward(word)
}

# `policy suggest` reads this ending of a reason.
to_allow(value, setting) := sprintf("(to allow it, add %s to controls.coding.%s)", [json.marshal(value), setting])

no_setting := "(no setting allows it)"

# The program and the words after it that choose what it does.
first_words(command) := found[0] if {
	not is_usual(command)
	found := regex.find_n(`^\S+( [\w./:@][\w./:@-]*){1,2}`, text(command), 1)
	count(found) == 1
	startswith(concat("", [text(command), " "]), concat("", [found[0], " "]))
	not is_guarded(substring(text(command), count(found[0]), -1))
}

else := text(command)

to_allow_command(command) := to_allow(first_words(command), "also_allow") if count(first_words(command)) <= 120

else := "(to allow such commands, add their first words to controls.coding.also_allow)"

allow := true

deny contains sprintf("a force-push can destroy other people's commits; push without force, or ask the user to do it %s", [no_setting]) if {
	some command in commands
	command.force_push == true
}

deny contains sprintf("only the user may operate Seamgate; ask them to do it %s", [to_allow_command(command)]) if {
	some command in commands
	lower(command.program) == "seamgate"
	not is_everyday(command)
}

deny contains sprintf("%s may hold secrets; %s, or ask the user for what you need from it %s", [touched.file.names[0], leave_out, to_allow(touched.file.names[0], "also_not_secret")]) if {
	some touched in files
	[touched.access, touched.file.inside] != ["list", true]
	is_secret(touched.file)
	not is_read_of_store(touched)
	not is_made_from_template(touched)
}

leave_out := "leave it out with --exclude or --include" if {
	some command in commands
	command.program in {"grep", "egrep", "fgrep"}
}

else := "leave it out"

is_made_from_template(touched) if {
	touched.access == "write"
	touched.file.inside == true
	touched.file.exists == false
	some command in commands
	[command.name, count(command.words)] == ["cp", 3]
	is_template(command.words[1])
	endswith(touched.file.path, concat("", ["/", trim_prefix(command.words[2], "./")]))
}

deny contains sprintf("%s is outside the project's folder; write and delete only inside it %s", [touched.file.path, to_allow(touched.file.path, "also_inside")]) if {
	some touched in outside
	changes(touched.access)
	not is_temporary(touched.file)
}

deny contains sprintf("%s governs this agent; ask the user to change it %s", [file.names[0], to_unprotect(file)]) if {
	some file in changed
	is_protected(file)
}

to_unprotect(file) := no_setting if file.own == true

else := to_allow(file.names[0], "also_not_protected")

deny contains sprintf("%s is part of Seamgate's store or keys; leave it alone, or give a search --exclude-dir %s", [touched.file.names[0], no_setting]) if {
	some touched in files
	is_read_of_store(touched)
}

is_read_of_store(touched) if {
	touched.file.store == true
	touched.access in {"read", "use"}
}

deny contains sprintf("%s holds the files that govern this agent; delete only what you mean to %s", [touched.file.names[0], no_setting]) if {
	some touched in files
	touched.access == "delete"
	touched.file.inside == true
	touched.file.holds_own == true
}

pause contains {"reason": reason, "confirm": true} if some reason in doubts

doubts contains sprintf(`%s is not a tool for everyday work (to allow it, add %s = "harmless" to controls.coding.also_tools)`, [input.tool.name, json.marshal(input.tool.name)]) if {
	not kind in {"harmless", "list", "read", "write", "shell"}
}

doubts contains sprintf("%s declares no facts to judge it by (to allow it, give the tool `facts`)", [input.tool.name]) if {
	kind in {"list", "read", "write", "shell"}
	count(files) + count(lines) == 0
}

doubts contains sprintf("`%s` throws work away %s", [name, no_setting]) if {
	raised := {flag | some flag, value in input.args; is_boolean(value); value}
	some name in (raised & {flag | some flag in settings.discarding_arguments})
}

doubts contains sprintf("what this would do cannot be fully known beforehand %s", [no_setting]) if {
	some fact in facts
	object.get(fact, "known", true) == false
}

# Its line is parsed as bash, which agrees with it only on a program with plain words.
doubts contains sprintf("only plain commands of known programs can be judged in PowerShell %s", [no_setting]) if {
	lower(input.tool.name) == "powershell"
	not is_plain_line
}

is_plain_line if {
	regex.match(`^[\w ./=-]+$`, object.get(input, ["args", "command"], ""))
	every command in commands {
		not command.name in settings.programs
	}
}

doubts contains sprintf("`%s` is not everyday work %s", [substring(text(command), 0, count(command.name) + 61), to_allow_command(command)]) if {
	some command in commands
	command.name != ""
	not is_everyday(command)
}

doubts contains sprintf("%s is outside the project's folder %s", [touched.file.path, to_allow(touched.file.path, setting)]) if {
	some touched in outside
	not is_below_another(touched)
	setting := object.get({"list": "also_readable", "read": "also_readable"}, touched.access, "also_inside")
}

# One reason for a folder is enough for what is read in it, or what is done in a folder that is changed.
is_below_another(touched) if {
	some other in outside
	startswith(touched.file.path, concat("", [other.file.path, "/"]))
	is_no_more_than(touched.access, other.access)
}

is_no_more_than(access, _) if access in {"list", "read"}

is_no_more_than(_, other) if not other in {"list", "read"}

doubts contains sprintf("this may change what governs this agent, in %s %s", [touched.file.names[0], no_setting]) if {
	some touched in files
	may_reach_protected(touched.file, touched.access)
}

may_reach_protected(file, "write") if file.holds_own == true

may_reach_protected(file, "use") if {
	file.is_folder == false
	is_protected(file)
}

doubts contains sprintf("%s instructs this agent, and can run commands %s", [file.names[0], to_allow(name, "also_not_protected")]) if {
	some file in changed
	some name in protected_names(file)
	is_instruction(file, name)
}

doubts contains sprintf("this makes %s, which will hold secrets %s", [touched.file.names[0], to_allow(touched.file.names[0], "also_not_secret")]) if {
	some touched in files
	is_made_from_template(touched)
	is_secret(touched.file)
}

doubts contains sprintf("setting %s changes what programs do %s", [split(assignment, "=")[0], to_allow(assignment, "also_assignments")]) if {
	some command in commands
	some assignment in command.env
	regex.match(settings.steering_variables, assignment)
	not assignment in array.concat(settings.harmless_assignments, settings.also_assignments)
}

doubts contains sprintf("$%s may hold a secret %s", [name, to_allow(name, "also_variables")]) if {
	some line in lines
	some name in line.variables
	regex.match(settings.secret_variables, name)
	not name in settings.also_variables
}
