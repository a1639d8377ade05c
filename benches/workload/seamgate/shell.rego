package seamgate.before_tool.shell

deny contains "destructive command" if {
	input.tool.name == "shell"
	regex.match(`\brm\s+-[a-z]*r[a-z]*f|\bmkfs\b|\bdd\s+if=`, input.args.command)
}

deny contains "sudo is not allowed" if {
	input.tool.name == "shell"
	startswith(input.args.command, "sudo ")
}

pause contains "push needs approval" if {
	input.tool.name == "shell"
	contains(input.args.command, "git push")
}

deny contains "only SELECT is allowed" if {
	input.tool.name == "sql"
	not startswith(lower(input.args.query), "select")
}
