# A citation is worth something only if the model has read the document.
package seamgate.after_model.control_retrieval

deny contains "the reply cites a document that was not retrieved in this session" if {
	some citation in regex.find_all_string_submatch_n(data.controls.retrieval.citation_pattern, input.response.text, -1)
	not was_retrieved(citation)
}

was_retrieved(citation) if object.get(input.session.state.retrieved, citation[1], false)
