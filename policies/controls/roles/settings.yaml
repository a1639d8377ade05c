# For each role, the tools that an agent may call for someone who has it.
grants: {}
