package seamgate.before_tool.tools

# The tools that may be called. Any other is denied, even if the server adds it later.
granted := {
{granted}}

# Those that need no confirmation. Add a tool here once you know what it does: the comments above
# are only the server's own claims.
unattended := set()

allow if input.tool.name in granted

pause contains {"reason": sprintf("%s needs your confirmation", [input.tool.name]), "confirm": true, "standing": "1h"} if {
	input.tool.name in granted
	not input.tool.name in unattended
}
