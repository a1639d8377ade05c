package seamgate.before_tool.text

allow := true

deny contains "no force-pushes" if contains(input.args.command, "push -f")
