package seamgate.before_model.prompts

deny contains "no gossip" if {
	some message in input.request.messages
	contains(message.text, "gossip")
}

cap contains {"path": "request.max_output_tokens", "max": 200}

mask contains {"path": "request.system", "pattern": `PIN \d+`}
