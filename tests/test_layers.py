import ast
from pathlib import Path

import bayes_irl

LAYERS = ["errors", "problem", "numerics", "inference", "decisions", "results", "front", "datasets"]
PACKAGE = Path(bayes_irl.__file__).parent


def test_imports_run_one_way():
    upward = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bayes_irl"):
                other = [*node.module.split(".")[1:], node.names[0].name][0]
                # The data sets are part of the front, which model files read them from.
                if min(LAYERS.index(other), LAYERS.index("front")) > LAYERS.index(own):
                    upward.append(f"{path.name} imports {node.module}")
    assert not upward
