# Whether to grant every read tool, and every call that has a sensitive argument.
grant: false
# Whether the requester's own confirmation is enough. If not, a second person must approve.
confirm: true
# The tools whose trusted fields may name who receives data after private data was read.
address_books: []
# The tools in whose content a link may be fetched, exactly as it stands there.
follow_links_from: []
