import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


def test_the_readme_works_with_the_wheel_alone(tmp_path):
    pip, python = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "fresh/bin/python"
    subprocess.check_call([*pip, "wheel", "--no-build-isolation", "--no-index", "-w", tmp_path, PACKAGE])
    [wheel] = tmp_path.glob("*.whl")
    readme = (PACKAGE / "README.md").read_text()
    with zipfile.ZipFile(wheel) as archive:
        assert "seamgate/py.typed" in archive.namelist()
        packed = {Path(name).name: archive.read(name).decode() for name in archive.namelist()}
    for licence in ["LICENSE-MIT", "LICENSE-APACHE"]:
        assert packed[licence] == (PACKAGE.parents[1] / licence).read_text()
    assert readme in packed["METADATA"]
    crate = tomllib.loads((PACKAGE.parents[1] / "Cargo.toml").read_text())["package"]
    assert f"\nVersion: {crate['version']}\n" in packed["METADATA"]
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", tmp_path / "fresh"])
    subprocess.check_call([*pip, "--python", python, "install", "--no-index", wheel])

    for name, text in re.findall(r"```\w+ file=(\S+)\n(.*?)```", readme, re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    [(script, shown)] = re.findall(r"```console\n\$ python (\S+)\n(.*?)```", readme, re.DOTALL)
    ran = subprocess.run([python, "-I", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (ran.stdout, ran.stderr) == (shown, "")
