# A setting that is given replaces the one here. Those named `also_` add to it.
also_allow: []
also_inside: []
also_protected: []
also_secret: []
also_tools: {}

# What each tool does with the arguments that it declares facts for: list, read, write or shell.
# One that is harmless touches no file, or only through calls that are judged in turn.
tools: {
  # Claude Code
  Bash: shell, Read: read, Grep: read, NotebookRead: read, Glob: list, LS: list,
  Write: write, Edit: write, MultiEdit: write, NotebookEdit: write,
  TodoWrite: harmless, TodoRead: harmless, Task: harmless, Agent: harmless, TaskCreate: harmless,
  TaskGet: harmless, TaskList: harmless, TaskUpdate: harmless, TaskOutput: harmless, TaskStop: harmless,
  BashOutput: harmless, KillShell: harmless, KillBash: harmless, AskUserQuestion: harmless,
  EnterPlanMode: harmless, ExitPlanMode: harmless, ToolSearch: harmless,
  # Codex
  shell_command: shell, exec_command: shell, apply_patch: write, view_image: read, update_plan: harmless,
  # Gemini CLI
  run_shell_command: shell, read_file: read, search_file_content: read, grep_search: read, glob: list,
  list_directory: list, write_file: write, replace: write, write_todos: harmless,
  # Seamgate
  shell: shell, read: read, search: read, list: list, write: write, edit: write,
  read_skill: harmless, calculator: harmless,
}

# Globs for a file or a folder, at any depth and in any case.
secret: [
  .env, .env.*, "*.env", .envrc, .dev.vars, "*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.ppk",
  "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", .ssh, .gnupg, .aws, .azure, .kube, kubeconfig, .oci,
  .config/gcloud, .config/gh, .docker/config.json, .netrc, .pgpass, .my.cnf, .npmrc, .pypirc, .git-credentials,
  .vault-token, .password-store, ".cargo/credentials*", .gem/credentials, credentials.json, .credentials.json,
  "credentials.tfrc.json", "service-account*.json", "service_account*.json", "client_secret*.json",
  secrets.json, secrets.yaml, secrets.yml, secrets.toml, .secrets, "*.tfstate", "*.tfstate.backup", .htpasswd,
  .codex/auth.json, .gemini/oauth_creds.json, .claude.json, .bash_history, .zsh_history, Library/Keychains,
  etc/shadow, "proc/**/environ", .seamgate,
]
# `.env` is also a name for Python's virtual environment.
not_secret: [
  ".env*.example", ".env*.sample", ".env*.template", ".env*.dist", example.env, sample.env, process.env,
  import.meta.env, "id_*.pub", .env/bin, .env/lib, .env.d.ts,
]
protected: [seamgate.toml, .claude, .codex, .gemini, .mcp.json, .git, .husky]
not_protected: [".git/*.lock", .git/info/exclude]

# Everyday with any arguments, unless `unless` matches or a path is at fault.
programs: [
  ":", "[", ".", awk, base64, basename, break, cat, cd, chmod, cksum, cmp, column, comm, command, continue, cp, cut,
  date, df, diff, dirname, du, echo, egrep, exit, export, expr, "false", fgrep, file, find, fold, gawk, grep, head,
  hexdump, id, jq, less, ls, md5sum, mkdir, more, mv, nl, nproc, od, paste, popd, printf, pushd, pwd, read, readlink,
  realpath, rev, rg, rm, rmdir, sed, seq, set, sha1sum, sha256sum, sha512sum, shasum, sleep, sort, source, stat,
  strings, tac, tail, tee, test, touch, tr, tree, "true", type, uname, uniq, unset, wait, wc, which, whoami, xxd, fd,
  rustc, rustfmt, gofmt, goimports, golangci-lint, staticcheck,
  pytest, tox, nox, ruff, black, isort, flake8, pylint, mypy, pyright, bandit,
  tsc, eslint, prettier, biome, jest, vitest, mocha, stylelint, webpack, esbuild, markdownlint,
  cc, c++, gcc, g++, clang, clang++, clang-format, clang-tidy, cmake, ctest, javac, kotlinc, ktlint, swiftlint,
  rspec, rubocop, phpunit, phpstan, phpcs, php-cs-fixer, shellcheck, shfmt, yamllint, hadolint, actionlint,
]
# Everyday when they run a command that is.
wrappers: [env, timeout, nice, time, stdbuf, nohup, exec, xargs, sh, bash, zsh, dash, uv, poetry, pipenv, pdm, hatch, bundle, pnpm, yarn]

# Regular expressions for a program's first arguments.
subcommands:
  git: "status|diff|log|show|blame|annotate|grep|shortlog|describe|whatchanged|ls-files|ls-tree|cat-file|\
    rev-parse|rev-list|merge-base|name-rev|show-ref|for-each-ref|diff-(tree|index|files)|check-(ignore|attr)|\
    count-objects|version|add|commit|mv|rm|stash (list|show)|worktree list|submodule status|reflog( show.*|( -\\S+| \\d+)*)$|\
    remote( -v| --verbose| get-url .*)?$|config (--(global|local|show-origin) )*(--get\\S*|get|list|--list|-l|[\\w.-]+$)|\
    branch( (-[arv]+|--(all|remotes|verbose|show-current|no-color|(sort|format)=\\S+)))*\
    ( (-l|--list|--contains|--merged|--no-merged)( [^-]\\S*)*| [^-]\\S*)?$|\
    tag( (-n\\d*|--sort=\\S+))*( (-l|--list|--contains|--points-at)( [^-]\\S*| --sort=\\S+)*)?$|\
    (checkout -b|switch -c) \\S+$|restore --staged( [^-]\\S*)+$|reset( HEAD)?( --( \\S+)+)?$"
  cargo: '((\+\S+|-q|--quiet|--locked|--offline) )*(build|b|check|c|test|t|run|bench|clippy|fmt|fix|doc|tree|metadata|nextest|clean|version)'
  go: 'build|test|run \.\S*|run [\w/]+\.go|vet|fmt|list|doc|version|env( [A-Z]+)*$|mod (tidy|download|verify|graph|why)|tool cover'
  npm: &node '((-s|--silent|-r|(-w|--workspace|--prefix|--filter|-C|--cwd)[ =]\S+) )*(t|ls|list|why|outdated|(ci|i|install)( --[\w-]+)*$|(run |run-script )?(-s |--silent )?(test|build|lint|check|format|fmt|type-?check|compile|coverage|tsc|jest|vitest|eslint|prettier)([:-]\S+)?)'
  pnpm: *node
  yarn: *node
  bun: *node
  npx: &npx '((-y|--yes|--no-install) )?(tsc|eslint|prettier|biome|jest|vitest|mocha|stylelint|webpack|esbuild|playwright|vite|next)'
  bunx: *npx
  uvx: ruff|black|mypy|pytest
  node: '--test|--check|-v$'
  deno: test|check|lint|fmt
  vite: build
  next: build|lint
  playwright: test
  python: &python '(-[uB] )?(-m (pytest|unittest|doctest|mypy|ruff|black|isort|flake8|pylint|build|compileall|py_compile|tox|json\.tool|coverage (run -m pytest|report|html)|pip (list|show|freeze|check))|manage\.py (test|check))|-V$'
  python3: *python
  coverage: run -m (pytest|unittest)|report|html|xml
  pip: &pip list|show|freeze|check
  pip3: *pip
  uv: '(sync|lock)( --[\w-]+)*$|build|tree|pip (list|show|freeze)'
  poetry: check|show|build|install$
  pre-commit: run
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
  docker: version$
  terraform: fmt|validate
  seamgate: '(--json )?(policy (check|test|eval|schema)|audit verify|help|--help|-h)'

# A project's own scripts for everyday work, run directly or by one of `interpreters`.
scripts: '(\./)?([\w-]+/)*(run[_-]?)?(test|tests|build|lint|check|format|fmt)(\.(sh|py|js|mjs))?'
interpreters: [sh, bash, python, python3, node]

# Regular expressions for arguments, in any place, that make a command no longer everyday.
unless:
  git: '--ext-diff|--no-veri\w*|--pathspec-from-file|commit( \S+)* -[a-z]*n[a-z]*|rm( \S+)* -[a-z]*f[a-z]*'
  rm: '-\w*[rR]\w*|--r\w*'
  chmod: '\S*[+=]\w*s\w*|[2-7]\d{3}|\d?77[67]|-\w*R\w*|--rec\w*'
  cp: '-\w*[LH]\w*|--der\w*'
  date: '-\w*[sf]\S*|--(s|f)\w*|\d{8,}\S*'
  fd: '-\w*[xX]\S*|--exec\S*'
  file: '-\w*[Cf]\S*'
  less: '\+\S*|-\w*[oO]\S*|--(log|LOG)\S*'
  cargo: --config|-Z\S*
  go: --?(exec|toolexec|vettool)
  npm: &global -g|--global|--location|--script-shell|--node-options|--registry
  pnpm: *global
  yarn: *global
  bun: *global
  node: -e|--eval|-p|--print|--import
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
steering_variables: '^(?i:npm_config_\w+|\w+_proxy)=|^(path|cdpath|PATH|HOME|ENV|BASH\w*|SHELL\w*|ZDOTDIR|PS4|PROMPT_COMMAND|EDITOR|VISUAL|CC|CXX|MAKE\w*|GOFLAGS|PERL5\w+|RUBYOPT|PYTHON(STARTUP|HOME)|RUSTC|RUSTDOC|CARGO_(HOME|BUILD_RUSTC|ALIAS_\w+)|(LD|DYLD|GIT|SSH|XDG|SEAMGATE|RIPGREP)_\w+|LESS\w*|\w*(PAGER|_WRAPPER|_RUNNER|_LINKER|_OPTIONS))=|^\w+=.*linker='
harmless_assignments: [PAGER=cat, GIT_PAGER=cat, GIT_EDITOR=true, GIT_TERMINAL_PROMPT=0, CC=gcc, CC=clang, CXX=g++, CXX=clang++]
secret_variables: '(?i)(^|_)(api)?key($|_)|token|secret|passw|credential|database_url'
