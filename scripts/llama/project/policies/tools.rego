package seamgate.before_tool.tools

allow if input.tool.name == "get_weather"

deny contains "files may not be deleted" if input.tool.name == "delete_file"
