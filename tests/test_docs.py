"""The README and docs/python.md say what the code does."""

import re
import runpy
from pathlib import Path

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "list_supported.py"))


def test_the_lists_of_names_are_current():
    assert SCRIPT["PAGE"].read_text() == SCRIPT["page"](), "run scripts/list_supported.py"


def test_the_first_example_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", SCRIPT["PAGE"].read_text(), re.DOTALL)[1], {})
    assert "1 kernel" in capsys.readouterr().out


def test_the_readme_example_runs(capsys):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], {})
    assert "1 kernel" in capsys.readouterr().out
