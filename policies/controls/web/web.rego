# Judges every argument that is parsed as a URL. It grants nothing.
package seamgate.before_tool.control_web

settings := data.controls.web

urls contains fact if {
	some fact in input.facts
	is_string(object.get(fact, "scheme", null))
}

allowed(host) if {
	some pattern in settings.hosts
	glob.match(lower(pattern), ["."], host)
}

deny contains sprintf("the URL cannot be checked: %s", [url.error]) if {
	some url in urls
	not url.parsed
}

deny contains sprintf("the scheme %s is not allowed", [url.scheme]) if {
	some url in urls
	url.parsed
	not url.scheme in settings.schemes
}

deny contains "a URL may not hold a user name or a password" if {
	some url in urls
	url.has_credentials
}

deny contains sprintf("%s is not an allowed host", [url.host]) if {
	some url in urls
	not url.private
	not allowed(url.host)
}

deny contains sprintf("%s is a private host", [url.host]) if {
	some url in urls
	url.host != ""
	url.private
	not url.host in settings.private_hosts
}
