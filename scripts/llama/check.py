"""Drives seamgate against a llama.cpp server: check.py BINARY SERVER_URL."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).parent / "project"
SCRIPTED = '[model]\nprovider = "script"\nscript = "examples.json"\n'

Event = dict[str, Any]


def require(holds: bool, claim: str, evidence: object) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}\n{evidence}")
    print(f"ok: {claim}", flush=True)


def wait_for(url: str) -> None:
    for _ in range(120):
        try:
            urllib.request.urlopen(f"{url}/health", timeout=5).close()
        except OSError:
            time.sleep(0.5)
        else:
            return
    sys.exit("FAILED: the server did not start")


def seamgate(binary: Path, folder: Path, *arguments: str) -> str:
    done = subprocess.run(
        [binary, *arguments], cwd=folder, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(f"FAILED: {arguments}: {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout


def run(binary: Path, folder: Path, config: str, *arguments: str) -> list[Event]:
    """Runs a task to completion, and returns its events."""
    (folder / "seamgate.toml").write_text(config)
    output = seamgate(binary, folder, "run", *arguments, "--json")
    events: list[Event] = [json.loads(line) for line in output.splitlines()]
    if (events[-1]["type"], events[-1].get("status")) != ("run_end", "completed"):
        sys.exit(f"FAILED: {arguments} did not complete\n{output}")
    return events


def check_init(binary: Path, folder: Path, model: str) -> None:
    """A new project needs nothing changed but its [model] section."""
    seamgate(binary, folder.parent, "init", folder.name)
    config = (folder / "seamgate.toml").read_text()
    config = re.sub(r"(?ms)^\[model\].*?(?=^\[|\Z)", "", config)
    end = run(binary, folder, f"{config}\n{model}", "Say hello.")[-1]
    require(bool(end["answer"]), "a new project gets an answer", end)


def check_calls(binary: Path, folder: Path, model: str) -> None:
    shutil.copytree(PROJECT, folder)
    tools = (folder / "tools.toml").read_text()

    def results(session: str, example: str, task: str) -> list[tuple[str, str, str]]:
        # So small a model calls a tool only after a worked example, which a script gives.
        run(binary, folder, tools + SCRIPTED, example, "--session", session)
        events = run(binary, folder, tools + model, task, "--session", session)
        found = [event for event in events if event["type"] == "tool_result"]
        return [(event["tool"], event["status"], event["text"]) for event in found]

    got = results("a", "What is the weather in Rome?", "What is the weather in Paris?")
    require(("get_weather", "done", "sunny") in got, "a call is allowed", got)
    lookups = (folder / "lookups.log").read_text()
    require("Paris" in lookups, "its tool got the model's arguments", lookups)

    got = results("b", "Delete the file notes.txt", "Delete the file report.txt")
    denial = ("delete_file", "denied", "DENIED by policy: files may not be deleted")
    require(denial in got, "another call is denied", got)
    require(not (folder / "deletions.log").exists(), "its tool never ran", got)

    report = json.loads(seamgate(binary, folder, "audit", "verify", "--json"))
    require(report["ok"], "the audit chain verifies", report)


def main(binary: Path, url: str) -> None:
    wait_for(url)
    for provider in ["openai", "openai-responses", "anthropic"]:
        print(provider, flush=True)
        model = (
            f'[model]\nprovider = "{provider}"\nbase_url = "{url}/v1"\n'
            'name = "smollm2"\ntemperature = 0\nmax_output_tokens = 200\n'
        )
        with tempfile.TemporaryDirectory() as scratch:
            check_init(binary, Path(scratch) / "new", model)
            check_calls(binary, Path(scratch) / "calls", model)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
