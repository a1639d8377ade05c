"""The tests drive the real binary: SEAMGATE_BIN, or `seamgate` on PATH."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import seamgate


class Shop:
    def __init__(self, folder):
        self.folder = Path(shutil.copytree(Path(__file__).parent / "shop", folder))
        self.config = self.folder / "seamgate.toml"

    def cli(self, *words, code=0):
        command = [os.environ.get("SEAMGATE_BIN", "seamgate"), "--config", self.config, *words]
        ran = subprocess.run(command, capture_output=True, text=True, check=False)
        assert ran.returncode == code, ran.stderr
        return ran.stdout

    def approve(self, approval, *more):
        self.cli("approvals", "approve", approval, "--as", "maria", *more)


class Tool:
    """Keeps the arguments that it ran with."""

    def __init__(self, returns="ok"):
        self.returns, self.ran = returns, []

    def __call__(self, args):
        self.ran.append(args)
        if isinstance(self.returns, BaseException):
            raise self.returns
        return self.returns(args) if callable(self.returns) else self.returns


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "shop")


@pytest.fixture
def gate(shop):
    with seamgate.Gate(config=shop.config, principal="alice") as gate:
        yield gate
    shop.cli("audit", "verify", "--replay")
