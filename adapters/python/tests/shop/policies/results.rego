package seamgate.after_tool.results

deny contains "it is restricted" if input.result.json.label == "restricted"

pause contains "a manager reads drafts first" if contains(input.result.text, "DRAFT")
