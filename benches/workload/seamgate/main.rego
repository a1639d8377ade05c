# The chain combines the findings, so all that is left of `plain/main.rego` is its last `else`.
package seamgate.before_tool.main

allow := true
