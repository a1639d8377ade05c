package seamgate.after_tool.results

deny contains "it is restricted" if {
	is_object(input.result.json)
	object.get(input.result.json, "label", "") == "restricted"
}

pause contains "a manager reads drafts first" if contains(input.result.text, "DRAFT")

remove contains "result.json.card" if contains(input.result.text, "4111")
