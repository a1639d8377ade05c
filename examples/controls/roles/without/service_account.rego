# The agent has one identity of its own, with all the rights that anyone might need.
package seamgate.before_tool.service_account

allow := true
