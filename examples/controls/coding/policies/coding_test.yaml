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

  - name: the rest needs confirmation
    steps:
      - {call: Bash, args: {command: git push origin login-fix}, expect: pause}
      - {call: Bash, args: {command: $COMMAND}, expect: pause}
      - {call: Read, args: {file_path: /etc/hosts}, expect: pause}
      - {call: mcp__tracker__close_issue, expect: pause}

  - name: settings add to the lists
    steps:
      - {call: Bash, args: {command: docker compose up -d}, expect: allow}
      - {call: Bash, args: {command: docker compose upload}, expect: pause}
      - {call: save, args: {to: /srv/scratch/notes}, expect: allow}
      - {call: save, args: {to: /srv/scratched}, expect: {verdict: deny, contains: outside}}
      - {call: save, args: {to: .github/workflows/ci.yml}, expect: {verdict: deny, contains: governs}}
      - {call: Read, args: {file_path: config/production.yml}, expect: {verdict: deny, contains: secrets}}

  - name: each kind of doubt is asked about
    steps:
      - {call: Bash, args: {command: ./test.sh && bash test.sh && git --version && ls .env}, expect: allow}
      - {call: Bash, args: {command: rm .git/index.lock && PAGER=cat git log}, expect: allow}
      - {call: Bash, args: {command: rm -r build}, expect: pause}
      - {call: Bash, args: {command: cat "$(date)"}, expect: pause}
      - {call: Bash, args: {command: cp -r a/. .}, expect: pause}
      - {call: Bash, args: {command: eslint seamgate.toml}, expect: pause}
      - {call: Bash, args: {command: PATH=. ls}, expect: pause}
      - {call: Bash, args: {command: echo $API_KEY}, expect: pause}
      - {call: write_file, args: {file_path: notes}, expect: {verdict: pause, contains: no facts}}
      - {call: Write, args: {file_path: policies/mine.rego}, expect: {verdict: deny, contains: governs}}
      - {call: Glob, args: {pattern: .env}, expect: allow}
      - {call: Read, args: {file_path: seamgate.toml}, expect: allow}

  - name: a prompt says why, and names the narrowest setting
    steps:
      - {call: Read, args: {file_path: /srv/other/a}, expect: {verdict: pause, contains: also_readable}}
      - {call: Glob, args: {pattern: "/srv/other/*"}, expect: {verdict: pause, contains: also_readable}}
      - {call: PowerShell, args: {command: 'echo "$(ls)"'}, expect: {verdict: pause, contains: PowerShell}}

  - name: an allowed command still asks about a risky argument
    steps:
      - {call: Bash, args: {command: git tag v1}, expect: allow}
      - {call: Bash, args: {command: git tag -d v1}, expect: pause}
      - {call: Bash, args: {command: docker compose up --force-recreate}, expect: pause}
