package seamgate.before_tool.budget

deny contains "too many tool calls" if input.principal.attrs.session.calls > 200

deny contains "token budget spent" if input.principal.attrs.session.tokens > 1000000

deny contains "cost budget spent" if input.principal.attrs.session.cost_cents > 5000

pause contains "nearing the cost budget" if input.principal.attrs.session.cost_cents > 4000
