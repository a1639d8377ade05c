# The tools whose results are documents.
tools: []
# The field of a result that lists them, unless the result is itself the list.
documents_field: documents
# The fields of a document. Any of these may be a dotted path.
id_field: id
roles_field: roles
users_field: users
# Empty where documents have no tenant.
tenant_field: tenant
# Whether a reply may cite only what was retrieved. If not, citations.rego is not mounted.
citations: false
# A citation, with the document's id as its first group.
citation_pattern: '\[doc:\s*([^\]]*[^\]\s])\s*\]'
