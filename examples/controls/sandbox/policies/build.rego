package seamgate.before_tool.build

allow if input.tool.name == "build"
