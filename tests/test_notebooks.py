"""The notebooks' code is plain Python, so each runs as a script."""

import importlib.util
import json
import os
import pathlib
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parent.parent
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def code_cells(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_stores_no_output_and_runs(path, tmp_path):
    cells = code_cells(path)
    assert not any(cell["outputs"] or cell["execution_count"] for cell in cells)
    script = "\n".join("".join(cell["source"]) for cell in cells)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture
def installed_by(monkeypatch):
    """Runs the cell that all notebooks begin with, and gives what it asked pip for."""
    [cell] = {"".join(code_cells(path)[0]["source"]) for path in NOTEBOOKS}

    def run(folder, source="", present=()):
        asked = []
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            patch.setattr(importlib.util, "find_spec", lambda name: name in present or None)
            patch.setattr(subprocess, "run", lambda command, check: asked.append(command[-1]))
            exec(cell.replace('SOURCE = ""', f"SOURCE = {source!r}"), {})
        return asked

    return run


def test_the_first_cell_installs_only_what_is_missing_and_named(installed_by, tmp_path):
    address = f"git+{tmp_path.as_uri()}"
    assert installed_by(tmp_path, present=["rcf_jax", "flax", "optuna", "pooch"]) == []
    assert installed_by(ROOT, present=["rcf_jax", "flax"]) == [str(ROOT.resolve())]
    assert installed_by(ROOT / "notebooks") == [str(ROOT.resolve())]
    assert installed_by(tmp_path, "clone", ["libtpu"]) == ["clone[tpu]"]
    assert installed_by(tmp_path, address, ["libtpu"]) == [f"rcf-jax[tpu] @ {address}"]
    with pytest.raises(RuntimeError, match="Set SOURCE"):
        installed_by(tmp_path)
