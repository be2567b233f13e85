"""Every notebook runs from top to bottom, and is committed with clean outputs."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

FOLDER = Path(__file__).parent.parent / "notebooks"
PATHS = sorted(FOLDER.glob("*.ipynb"))
LONG = "bus_engines", "routes_in_borlange"
REAL_DATA = r"bus_engines|datasets\.electricity|BAYES_IRL_DATA"


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def by_length(path):
    return pytest.param(path, marks=pytest.mark.long if path.stem in LONG else pytest.mark.slow)


@pytest.mark.parametrize("path", list(map(by_length, PATHS)), ids=lambda path: path.stem)
def test_the_notebook_runs(path, request):
    notebook = nbformat.read(path, as_version=4)
    if any(re.search(REAL_DATA, cell.source) for cell in code_cells(notebook)):
        request.getfixturevalue("real_data")
    nbclient.NotebookClient(
        notebook, timeout=600, resources={"metadata": {"path": FOLDER}}
    ).execute()
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_the_committed_outputs_are_clean(path):
    cells = code_cells(nbformat.read(path, as_version=4))
    assert all(cell.execution_count for cell in cells)
    # Warnings and progress bars go to stderr, and carry local paths.
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [each for each in outputs if each.get("name") == "stderr" or "traceback" in each]
    assert path.stat().st_size < 400_000
