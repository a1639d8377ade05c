"""`python -m seamgate declare`: writes a project's declarations from an agent's own tools."""

import argparse
import sys
from pathlib import Path

from ._declare import FRAMEWORKS, DeclareError, load_tools, plan


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m seamgate")
    declare = parser.add_subparsers(dest="command", required=True).add_parser(
        "declare",
        help="write declarations, schemas and a starter policy from an agent's tools",
        description="Writes declarations and schemas from an agent's tools and, in a project that has no "
        "policy, a starter policy with its tests. It imports each module, and calls no tool.",
    )
    declare.add_argument("targets", nargs="+", metavar="MODULE:NAME", help="a tool, or a list of tools")
    declare.add_argument(
        "--read",
        action="append",
        default=[],
        metavar="PATTERN",
        help="declare the new tools that match, such as 'get_*', as only reading; may be repeated",
    )
    declare.add_argument(
        "--config", type=Path, default=Path("seamgate.toml"), metavar="FILE", help="default: seamgate.toml"
    )
    declare.add_argument(
        "--framework",
        choices=[*FRAMEWORKS, "none"],
        help="describe undecorated functions as this framework will; none is for gate.call",
    )
    declare.add_argument("--check", action="store_true", help="write nothing, and exit with 1 on any drift")
    options = parser.parse_args()
    try:
        return _declare(options.targets, options.framework, options.config, options.read, options.check)
    except (DeclareError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


def _declare(targets: list[str], framework: str | None, config: Path, read: list[str], check: bool) -> int:
    tools = load_tools(targets, framework)
    changes = plan(tools, config, read)
    if check:
        for difference in changes.drift + changes.by_hand:
            print(difference)
        if changes.drift:
            print("Run this command without --check, and review what it writes.")
        elif not changes.by_hand:
            print(f"{config} matches the agent's tools.")
        return 1 if changes.drift or changes.by_hand else 0
    for path, text in changes.files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        print(f"wrote {path}")
    for line in changes.notes + changes.by_hand:
        print(line)
    if not changes.files and not changes.by_hand:
        print(f"{config} matches the agent's tools.")
    return 1 if changes.by_hand else 0


if __name__ == "__main__":
    sys.exit(main())
