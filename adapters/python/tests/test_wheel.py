import re
import subprocess
import sys
import zipfile
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


def test_the_readme_works_with_the_wheel_alone(tmp_path):
    pip, python = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "fresh/bin/python"
    subprocess.check_call([*pip, "wheel", "--no-build-isolation", "--no-index", "-w", tmp_path, PACKAGE])
    [wheel] = tmp_path.glob("*.whl")
    assert "seamgate/py.typed" in zipfile.ZipFile(wheel).namelist()
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", tmp_path / "fresh"])
    subprocess.check_call([*pip, "--python", python, "install", "--no-index", wheel])

    readme = (PACKAGE / "README.md").read_text()
    for name, text in re.findall(r"```\w+ file=(\S+)\n(.*?)```", readme, re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    [(script, shown)] = re.findall(r"```console\n\$ python (\S+)\n(.*?)```", readme, re.DOTALL)
    ran = subprocess.run([python, "-I", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (ran.stdout, ran.stderr) == (shown, "")
