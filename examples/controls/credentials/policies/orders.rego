package seamgate.before_tool.orders

allow if input.tool.name == "purge_orders"
