# The public hosts that may be reached. `*` stands for one label, and `**` for any number.
hosts: []
# The hosts that may be reached although they are private, each by its exact name or address.
private_hosts: []
schemes: [http, https]
