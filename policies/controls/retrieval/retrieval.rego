# The index is shared, so each document's label is checked before the model sees a word of it.
package seamgate.after_tool.control_retrieval

settings := data.controls.retrieval

retrieves if input.tool.name in settings.tools

field(value, name, absent) := object.get(value, split(name, "."), absent)

place := ["result", "json"] if is_array(input.result.json)

place := array.concat(["result", "json"], split(settings.documents_field, ".")) if is_object(input.result.json)

documents := input.result.json if is_array(input.result.json)

documents := listed if {
	is_object(input.result.json)
	listed := field(input.result.json, settings.documents_field, null)
	is_array(listed)
}

deny contains "the result is not a list of labelled documents" if {
	retrieves
	not documents
}

remove contains array.concat(place, [index]) if {
	retrieves
	some index, document in documents
	not readable(document)
}

# This rule sees only the documents that are left.
remember contains {"collection": "retrieved", "key": sprintf("%v", [id]), "value": true} if {
	settings.citations
	retrieves
	some document in documents
	id := field(document, settings.id_field, null)
	type_name(id) in {"string", "number"}
}

readable(document) if {
	is_object(document)
	in_tenant(document)
	roles := field(document, settings.roles_field, [])
	users := field(document, settings.users_field, [])
	are_names(roles)
	are_names(users)
	admits(roles, users)
}

in_tenant(_) if settings.tenant_field == ""

in_tenant(document) if {
	tenant := field(document, settings.tenant_field, "default")
	is_string(tenant)
	tenant == input.principal.tenant
}

are_names(names) if {
	is_array(names)
	every name in names {
		is_string(name)
	}
}

admits(roles, _) if "*" in roles

admits(roles, _) if {
	some role in input.principal.roles
	role in roles
}

admits(_, users) if input.principal.id in users
