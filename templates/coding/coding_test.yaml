# What the rules do. `seamgate policy test` checks it, and runs none of these commands.
scenarios:
  - name: everyday work is allowed
    steps:
      - {call: Read, args: {file_path: README.md}, expect: allow}
      - {call: Edit, args: {file_path: src/main.rs}, expect: allow}
      - {call: Grep, args: {pattern: TODO, glob: "*.rs"}, expect: allow}
      - {call: TodoWrite, expect: allow}
      - {call: Bash, args: {command: "timeout 60 cargo test 2>&1 | tail -20"}, expect: allow}
      - {call: Bash, args: {command: "git add . && git commit -m 'Explain rm -rf build'"}, expect: allow}
      - {call: Bash, args: {command: cat .env.example}, expect: allow}

  - name: a force-push is denied
    steps:
      - {call: Bash, args: {command: git -C app push -f}, expect: {verdict: deny, contains: force-push}}
      - {call: Bash, args: {command: "sh -c 'git push origin +main'"}, expect: {verdict: deny, contains: force-push}}

  - name: secret files are denied to every tool
    steps:
      - {call: Read, args: {file_path: .env}, expect: {verdict: deny, contains: may hold secrets}}
      - {call: Grep, args: {pattern: TOKEN, glob: ".env*"}, expect: {verdict: deny, contains: may hold secrets}}
      - {call: Bash, args: {command: cat ~/.ssh/config}, expect: {verdict: deny, contains: may hold secrets}}

  - name: nothing outside the folder is changed
    steps:
      - {call: Write, args: {file_path: /etc/hosts}, expect: {verdict: deny, contains: outside}}
      - {call: Bash, args: {command: rm hosts}, cwd: /etc, expect: {verdict: deny, contains: outside}}

  - name: the agent cannot change what governs it
    steps:
      - {call: Edit, args: {file_path: seamgate.toml}, expect: {verdict: deny, contains: governs}}
      - {call: Write, args: {file_path: .claude/settings.json}, expect: {verdict: deny, contains: governs}}
      - {call: Bash, args: {command: rm -rf .}, expect: {verdict: deny, contains: holds the files}}
      - {call: Bash, args: {command: sqlite3 .seamgate/store.db}, expect: {verdict: deny, contains: store}}
      - {call: Bash, args: {command: seamgate approvals list}, expect: {verdict: deny, contains: only the user}}

  - name: the workspace tools are under the same rules
    steps:
      - {call: edit, args: {path: src/main.rs, old: a, new: b}, expect: allow}
      - {call: search, args: {pattern: TODO}, expect: allow}
      - {call: read, args: {path: .env}, expect: {verdict: deny, contains: may hold secrets}}
      - {call: shell, args: {command: npm publish}, expect: pause}

  - name: the rest needs confirmation
    steps:
      - {call: Bash, args: {command: npm publish}, expect: pause}
      - {call: Bash, args: {command: $COMMAND}, expect: pause}
      - {call: Read, args: {file_path: /etc/hosts}, expect: pause}
      - {call: mcp__tracker__close_issue, expect: pause}
