package seamgate.after_tool.results

deny contains "it is restricted" if {
	is_object(input.result.json)
	object.get(input.result.json, "label", "") == "restricted"
}

pause contains "a manager reads drafts first" if contains(input.result.text, "DRAFT")

mask contains {"path": "result.text", "pattern": `PIN \d+`}
