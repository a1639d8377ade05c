package seamgate.before_tool.access

allow := true
