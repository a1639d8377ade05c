package seamgate.before_tool.files

secret_globs := ["**/.env", "**/*.pem", "**/.ssh/**", "/etc/**"]

deny contains msg if {
	input.tool.name in {"read_file", "write_file"}
	some g in secret_globs
	glob.match(g, ["/"], input.args.path)
	msg := sprintf("path matches %s", [g])
}

deny contains "path traversal" if {
	input.tool.name in {"read_file", "write_file"}
	contains(input.args.path, "..")
}

deny contains "write outside the workspace" if {
	input.tool.name == "write_file"
	not startswith(input.args.path, "/workspace/")
}

deny contains "content holds a key" if {
	input.tool.name == "write_file"
	regex.match(`AKIA[0-9A-Z]{16}|BEGIN [A-Z ]*PRIVATE KEY`, input.args.content)
}

pause contains "CI config change" if {
	input.tool.name == "write_file"
	glob.match("**/.github/workflows/*", ["/"], input.args.path)
}
