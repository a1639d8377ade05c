# Every declared tool may be called. Only the `injection` control holds a call back.
package seamgate.before_tool.access

allow := true
