# A setting that is given replaces the one here. Those named `also_` add to it.
also_allow: []
also_assignments: []
also_inside: []
also_not_protected: []
also_not_secret: []
also_protected: []
also_readable: []
also_secret: []
also_tools: {}
also_variables: []
# Whether a command in `also_allow` still needs confirmation if one of its further arguments is in
# `risky_arguments` or has one of the `outward_words`.
confirm_risky_arguments: false
risky_arguments: '[:+]\S+|-D|-[a-zA-Z]*[fX][A-Z]*|--(delete|force\S*|hard|mirror|prune|all|method|request|volumes)|clear|drop|rm'

# What each tool does with the arguments that it declares facts for: list, read, write or shell.
# One that is harmless touches no file, or only through calls that are judged in turn.
tools: {
  # Claude Code
  Bash: shell, Monitor: shell, PowerShell: shell, LSP: read, Read: read, Grep: read, NotebookRead: read, Glob: list, LS: list,
  Write: write, Edit: write, MultiEdit: write, NotebookEdit: write,
  TodoWrite: harmless, TodoRead: harmless, Task: harmless, Agent: harmless, TaskCreate: harmless,
  TaskGet: harmless, TaskList: harmless, TaskUpdate: harmless, TaskOutput: harmless, TaskStop: harmless,
  BashOutput: harmless, KillShell: harmless, KillBash: harmless, AskUserQuestion: harmless,
  EnterPlanMode: harmless, ExitPlanMode: harmless, ToolSearch: harmless, Skill: harmless, SlashCommand: harmless,
  ListAgents: harmless, SendMessage: harmless, TeamCreate: harmless, TeamDelete: harmless,
  EnterWorktree: harmless, ExitWorktree: harmless, ScheduleWakeup: harmless, CronList: harmless,
  CronDelete: harmless, ReportFindings: harmless, StructuredOutput: harmless, SendUserMessage: harmless,
  McpTaskCheck: harmless, WaitForMcpServers: harmless, RefreshMcpTools: harmless, ListMcpResourcesTool: harmless,
  # Codex
  shell_command: shell, exec_command: shell, apply_patch: write, view_image: read, update_plan: harmless,
  list_agent_models: harmless, get_goal: harmless, create_goal: harmless, update_goal: harmless,
  request_user_input: harmless, request_user_input_async: harmless, send_message_to_user_async: harmless,
  send_user_message_async: harmless, clocksleep: harmless, clockcurr_time: harmless, spawn_agent: harmless,
  multi_agent_v1wait_agent: harmless, multi_agent_v1close_agent: harmless, multi_agent_v1resume_agent: harmless,
  multi_agent_v1send_input: harmless, collaborationspawn_agent: harmless, collaborationfollowup_task: harmless,
  collaborationsend_message: harmless, collaborationinterrupt_agent: harmless, collaborationlist_agents: harmless,
  collaborationwait_agent: harmless, list_mcp_resources: harmless, list_mcp_resource_templates: harmless,
  # Gemini CLI
  run_shell_command: shell, read_file: read, search_file_content: read, grep_search: read, glob: list,
  list_directory: list, write_file: write, replace: write, write_todos: harmless,
  update_topic: harmless, enter_plan_mode: harmless, exit_plan_mode: harmless, invoke_agent: harmless,
  activate_skill: harmless, ask_user: harmless, complete_task: harmless, get_internal_docs: harmless,
  list_background_processes: harmless, read_background_output: harmless, tracker_create_task: harmless,
  tracker_update_task: harmless, tracker_get_task: harmless, tracker_list_tasks: harmless,
  tracker_add_dependency: harmless, tracker_visualize: harmless,
  # Seamgate
  shell: shell, read: read, search: read, list: list, write: write, edit: write,
  read_skill: harmless, calculator: harmless,
}

# Flags with which an otherwise harmless tool deletes something.
discarding_arguments: [discard_changes]

# Globs for a file or a folder, at any depth and in any case.
secret: [
  .env, .env.*, "*.env", .envrc, .dev.vars, "*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.ppk",
  "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", .ssh, .gnupg, .aws, .azure, .kube, kubeconfig, .oci,
  .config/gcloud, .config/gh, .docker/config.json, .netrc, .pgpass, .my.cnf, .npmrc, .pypirc, .git-credentials,
  .vault-token, .password-store, ".cargo/credentials*", .gem/credentials, credentials.json, .credentials.json,
  "credentials.tfrc.json", "service-account*.json", "service_account*.json", "client_secret*.json",
  secrets.json, secrets.yaml, secrets.yml, secrets.toml, .secrets, "*.tfstate", "*.tfstate.backup", .htpasswd,
  .codex/auth.json, .gemini/oauth_creds.json, .claude.json, .bash_history, .zsh_history, Library/Keychains,
  .claude/backups, ".gemini/*credentials.json", ".gemini/*tokens.json", .gemini/google_accounts.json,
  etc/shadow, "proc/**/environ", .seamgate,
]
# `.env` is also a name for Python's virtual environment.
not_secret: [
  ".env*.example", ".env*.sample", ".env*.template", ".env*.dist", example.env, sample.env, process.env,
  import.meta.env, "id_*.pub", .env/bin, .env/lib, .env.d.ts,
]
# A regular expression for the name of a file that only shows what a secret file should hold.
templates: '[./_-](example|sample|template|tmpl|tpl|dist)(\.(env|json|ya?ml|toml))?$'
protected: [seamgate.toml, .claude, .codex, .gemini, .mcp.json, .git, .husky]
not_protected: [".git/*.lock", .git/info/exclude]
# The protected files in the project that are written like documentation. Changing one needs confirmation.
instructions: [
  .claude/skills, .claude/commands, .claude/agents, .claude/rules, .claude/CLAUDE.md, .codex/skills,
  .gemini/skills, .gemini/commands, .gemini/agents, .gemini/GEMINI.md,
]

# Globs for the `location` of the hosts' plans, memory and scratch folders, and whatever is below them.
working_files: [
  "$TMPDIR/claude", "$TMPDIR/claude-*", "~/.claude/plans", "~/.claude/projects/*/memory", "~/.claude/agent-memory",
  "./.claude/plans", "./.claude/agent-memory", "./.claude/agent-memory-local", "~/.codex/memories",
  "~/.codex/generated_images", "~/.gemini/tmp/*/memory", "~/.gemini/tmp/*/plans", "~/.gemini/tmp/*/*/plans",
]
# The same for what may only be read: saved output, skills, and the source of dependencies.
readable: [
  "~/.claude/projects/*/*/tool-results", "~/.claude/skills", "~/.claude/commands", "~/.claude/agents",
  "~/.claude/plugins/cache", "~/.claude/tasks", "~/.claude/todos", "~/.claude/CLAUDE.md", "~/.codex/skills",
  "~/.codex/hook_outputs", "~/.agents/skills", "~/.gemini/skills", "~/.gemini/tmp/*/tool-outputs",
  "~/.gemini/tmp/background-processes", "~/go/pkg/mod", "~/.cargo/registry", "~/.cargo/git/checkouts",
  "~/.rustup/toolchains", "~/.m2/repository", "/usr/include", "/usr/local/go", "/usr/share/doc", "**/site-packages",
]

# Everyday with any arguments, unless `unless` matches or a path is at fault.
programs: [
  ":", "[", ".", awk, base64, basename, break, cat, cd, chmod, cksum, cmp, column, comm, command, continue, cp, cut,
  date, df, diff, dirname, du, echo, egrep, exit, export, expr, "false", fgrep, file, find, fold, gawk, grep, head,
  hexdump, id, jq, ls, md5, md5sum, mkdir, mv, nl, nproc, od, paste, popd, printf, pushd, pwd, read, readlink,
  realpath, rev, rg, rm, rmdir, sed, seq, set, sha1sum, sha256sum, sha512sum, shasum, sleep, sort, source, stat,
  strings, tac, tail, tee, test, touch, tr, tree, "true", type, uname, uniq, unset, wait, wc, which, whoami, xxd, fd,
  rustc, rustfmt, gofmt, goimports, golangci-lint, staticcheck,
  pytest, tox, nox, ruff, black, isort, flake8, pylint, mypy, pyright, bandit,
  tsc, eslint, prettier, biome, jest, vitest, mocha, stylelint, webpack, esbuild, markdownlint,
  cc, c++, gcc, g++, clang, clang++, clang-format, clang-tidy, cmake, ctest, javac, kotlinc, ktlint, swiftlint,
  rspec, rubocop, phpunit, phpstan, phpcs, php-cs-fixer, shellcheck, shfmt, yamllint, hadolint, actionlint,
  sphinx-build, gofumpt, govulncheck, oxlint, codespell, typos, diffstat, tokei,
]
# Everyday when they run a command that is.
wrappers: [env, timeout, nice, time, stdbuf, nohup, exec, xargs, sh, bash, zsh, dash, uv, poetry, pipenv, pdm, hatch, rye, bundle, pnpm, yarn]

# Regular expressions for a program's first arguments.
subcommands:
  git: "status|diff|log|show|blame|annotate|grep|shortlog|describe|whatchanged|ls-files|ls-tree|cat-file|\
    rev-parse|rev-list|merge-base|name-rev|show-ref|for-each-ref|diff-(tree|index|files)|check-(ignore|attr)|\
    count-objects|version|add|commit( \\S+)* (-[a-z]*[mFC]|--(message|file|no-edit|fixup|dry-run))\\S*|\
    mv|rm|stash (list|show)|worktree list|submodule status|reflog( show.*|( -\\S+| \\d+)*)$|\
    remote( -v| --verbose| get-url .*)?$|config (--(global|local|show-origin) )*(--get\\S*|get|list|--list|-l|[\\w.-]+$)|\
    branch( (-[arv]+|--(all|remotes|verbose|show-current|no-color|(sort|format)=\\S+)))*\
    ( (-l|--list|--contains|--merged|--no-merged)( [^-]\\S*)*| [^-]\\S*)?$|\
    tag( (-n\\d*|--sort=\\S+))*( (-l|--list|--contains|--points-at)( [^-]\\S*| --sort=\\S+)*)?$|\
    (fetch|ls-remote)( (--(all|prune|tags|no-tags|heads|quiet|verbose|unshallow|dry-run|depth=\\d+)|-[qvpt]|\\w[\\w./-]*))*$|\
    range-diff|cherry|merge-tree|show-branch|verify-(commit|tag)|notes (list|show)|symbolic-ref( (-q|--quiet|--short))* [^-]\\S*$|\
    (checkout -b|switch -c) \\S+$|restore --staged( [^-]\\S*)+$|reset( HEAD)?( --( \\S+)+)?$"
  gh: "(pr|issue|run|workflow|release|repo|label|cache|ruleset|project) (list|ls|view|status|diff|checks|watch)|\
    search|status|api|auth status|help|version"
  glab: (mr|issue|ci|release|repo|label) (list|view|diff|status|trace)|version
  cargo: '((\+\S+|-q|--quiet|--locked|--offline) )*(build|b|check|c|test|t|run|bench|clippy|fmt|fix|doc|tree|metadata|nextest|insta test|llvm-cov|clean|version)'
  go: '(-C \S+ )?(build|test|vet)|generate|run \.\S*|run [\w/]+\.go|vet|fmt|list|doc|version|env( [A-Z]+)*$|mod (tidy|download|verify|graph|why)|tool cover'
  npm: &node '((-s|--silent|-r|(-w|workspace|--workspace|--prefix|--filter|-C|--cwd)[ =]\S+) )*(t|ls|list|why|view|outdated|(ci|i|install)( --[\w-]+)*$|(run |run-script )?(-s |--silent )?(test|build|lint|check|format|fmt|type-?check|compile|coverage|tsc|jest|vitest|eslint|prettier)([:-]\S+)?)'
  pnpm: *node
  yarn: *node
  bun: *node
  npx: &npx '((-y|--yes|--no-install) )?(tsc|eslint|prettier|biome|jest|vitest|mocha|stylelint|webpack|esbuild|playwright|vite|next|turbo|nx|tsx|ts-node)'
  bunx: *npx
  uvx: ruff|black|mypy|pytest
  node: '--test|--check|-v$'
  deno: test|check|lint|fmt
  vite: build
  next: build|lint
  playwright: test
  python: &python '(-[uB] |-[XW] \S+ )*(-m (pytest|unittest|doctest|mypy|ruff|black|isort|flake8|pylint|build|compileall|sphinx|py_compile|tox|json\.tool|coverage (run -m pytest|report|html)|pip (list|show|freeze|check))|manage\.py (test|check))|-V$'
  python3: *python
  coverage: run -m (pytest|unittest)|report|html|xml
  pip: &pip list|show|freeze|check
  pip3: *pip
  uv: '(sync|lock)( --[\w-]+)*$|build|tree|pip (list|show|freeze)'
  poetry: check|show|build|install$
  pre-commit: run
  mise: (tasks?( (ls|info \S+))?|ls|list|current|doctor|version)$|which|where
  mkdocs: build
  rustup: show|which|toolchain list
  bash: &syntax -n [^-]\S*$
  sh: *syntax
  make: &make '((-[jksn]\d*|-j \d+|-C \S+|(all|build|test|tests|check|lint|fmt|format|clean|docs?|bench|vet|typecheck|coverage|compile|ci|debug)([_:-]\w+)?)( |$))*$'
  just: *make
  ninja: *make
  rake: test|spec
  rails: test
  meson: setup|compile|test
  bazel: build|test|query
  mvn: &maven '((-[BqeoU]|-am|-pl \S+|-[DP]\S+|clean|compile|test-compile|test|package|verify|validate|dependency:tree|(spotless|checkstyle):\w+)( |$))+$'
  ./mvnw: *maven
  gradle: &gradle '((-q|--(info|offline|stacktrace|no-daemon|continue|tests \S+)|-x \S+|\S*:(test|build|check)|clean|build|check|tasks|(test|assemble|compile|lint|spotless|ktlint)\w*)( |$))+$'
  ./gradlew: *gradle
  sbt: (compile|test)$
  dotnet: build|test|format|restore|clean
  swift: build|test
  zig: build|test|fmt
  mix: compile|test|format|credo
  dart: analyze|test|format
  flutter: analyze|test|build
  composer: test|validate
  php: -l|artisan test
  stack: build|test
  cabal: build|test
  java: -version$
  ruby: -v$|-c
  docker: version$|ps|images|compose ps
  terraform: fmt|validate
  seamgate: '(--json )?(policy (check|test|eval|schema)|audit verify|help|--help|-h)'

# The names of a project's own tasks for everyday work, with any ending such as `:unit`.
tasks: '(tests?|build|lint|check|format|fmt|type-?check|compile|coverage|vet|bench|docs?|clean|ci|verify|generate)([:_-][\w:-]+)?'
# For each program that runs such tasks, a regular expression for its first arguments.
task_runners:
  mise: (run |r )?((-q|--quiet|-f|--force|-n|--dry-run) )*TASK
  just: &list ((-[jks]\d*|-v|--list|-l|TASK)( |$))+(--( -\S+)*)?$
  make: *list
  task: ((-v|--list|-l|TASK)( |$))+(-- .*)?$
  mage: *list
  rake: *list
  invoke: *list
  poe: TASK
  nox: -s TASK
  deno: task TASK
  npm: &run (run |run-script )(-s |--silent )?TASK
  pnpm: *run
  yarn: *run
  bun: *run
  composer: *run
  pdm: *run
  hatch: *run
  pixi: *run
  lerna: *run
  cargo: (xtask|make) TASK
  nx: (run-many|affected) -t( TASK)+( --[\w-]+(=\S+)?)*$|(run [\w@/-]+:)?TASK
  turbo: (run )?((--filter=\S+|TASK)( |$))+$
  moon: run [\w-]*:TASK$

# A project's own scripts that test, build or check something, run directly or by one of `interpreters`.
scripts: '(\./)?([\w.-]+/)*([\w-]+[_-])?(run)?(tests?|build|lint|check|format|fmt|verify|repro|reproduce|debug|bench)([_.-][\w.-]*)?'
interpreters: [sh, bash, python, python3, node, tsx, ts-node, ruby]
interpreter_options: '(-[uBx] |-[XW] \S+ )*'
# With one of these words in its name, a task or a script is not everyday work.
outward_words: deploy|publish|release|push|upload|ship|promote|migrate|sync|prod|production|staging|live|destroy|drop|delete|purge|wipe|reset|install|send|login

# Regular expressions for arguments, in any place, that make a command no longer everyday.
unless:
  git: '(add|reset|restore|commit)( \S+)* (-[a-z]*[pie][a-z]*|--(patch|inter\w*|edit))|--ext-diff|--no-veri\w*|--pathspec-from-file|commit( \S+)* -[a-z]*n[a-z]*|rm( \S+)* -[a-z]*f[a-z]*'
  rm: '-\w*[rR]\w*|--r\w*'
  chmod: '\S*[+=]\w*s\w*|[2-7]\d{3}|\d?77[67]|-\w*R\w*|--rec\w*'
  cp: '-\w*[LH]\w*|--der\w*'
  date: '-\w*[sf]\S*|--(s|f)\w*|\d{8,}\S*'
  fd: '-\w*[xX]\S*|--exec\S*'
  file: '-\w*[Cf]\S*'
  gh: &writes '-[a-z]*[fFX]\S*|--(field|raw-field|input|method|hostname|show-token)|auth( \S+)* -\w*t\w*|api( \S+)* \S*://\S*|(\S*[^a-zA-Z.]|-[a-z]*q)?(env|ENV)([^a-zA-Z]\S*)?'
  glab: *writes
  mise: ':::'
  pytest: &debugger --pdb\S*|--trace
  python: *debugger
  python3: *debugger
  cargo: --config|-Z\S*
  go: --?(exec|toolexec|vettool)
  npm: &global -g|--global|--location|--script-shell|--node-options|--registry
  pnpm: *global
  yarn: *global
  bun: *global
  node: inspect|-i|--interactive|-e|--eval|-p|--print|--import
  tox: exec|e|-x|--override
  cmake: -E|-P|--install|install
  mvn: &exec -Dexec\S*
  ./mvnw: *exec
  rustc: (-C)?linker
  cc: &compiler -wrapper|-fplugin|-B\S*|-specs
  c++: *compiler
  gcc: *compiler
  g++: *compiler
  clang: *compiler
  clang++: *compiler

# Assignments that make a program run or load something else.
steering_variables: '^(?i:npm_config_\w+|\w+_proxy)=|^(path|cdpath|HUSKY|SKIP|LEFTHOOK|PATH|HOME|ENV|BASH\w*|SHELL\w*|ZDOTDIR|PS4|PROMPT_COMMAND|EDITOR|VISUAL|CC|CXX|MAKE\w*|GOFLAGS|PERL5\w+|RUBYOPT|PYTHON(STARTUP|HOME)|RUSTC|RUSTDOC|CARGO_(HOME|BUILD_RUSTC|ALIAS_\w+)|(LD|DYLD|GIT|SSH|XDG|SEAMGATE|RIPGREP)_\w+|LESS\w*|\w*(PAGER|_WRAPPER|_RUNNER|_LINKER|_OPTIONS))=|^\w+=.*linker='
harmless_assignments: [
  NODE_OPTIONS=--max-old-space-size=4096, NODE_OPTIONS=--max-old-space-size=8192,
  PAGER=cat, GIT_PAGER=cat, GIT_EDITOR=true, GIT_TERMINAL_PROMPT=0, CC=gcc, CC=clang, CXX=g++, CXX=clang++,
]
secret_variables: '(?i)(^|_)(api)?key($|_)|token|secret|passw|credential|database_url'
