# The agent has no rights of its own: it may call what the person it works for may.
package seamgate.before_tool.control_roles

allow if {
	some role in input.principal.roles
	some tool in data.controls.roles.grants[role]
	input.tool.name == tool
}
