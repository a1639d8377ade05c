# The tools whose SQL may write. Every other tool with SQL facts is read-only.
writable: []
# The tables that may be read or written. `*` stands for any part of a name, and `**` for any name.
tables: ["**"]
# The functions that you vouch for, beyond the built-ins that are known to change nothing.
functions: []
