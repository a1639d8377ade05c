package seamgate.after_model.replies

deny contains "no promises" if contains(input.response.text, "guarantee")

pause contains "offers need a manager" if contains(input.response.text, "discount")

deny contains "it was cut off" if {
	input.response.truncated
	input.model.name == "strict"
}

mask contains {"path": "response.text", "pattern": `PIN \d+`}

mask contains {"path": "response.tool_calls.*.args", "pattern": `PIN \d+`}
