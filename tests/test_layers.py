"""The rules of docs/architecture.md."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import bayes_irl

LAYERS = [
    *("errors", "memory", "progress", "linalg", "data", "spaces", "model", "engines"),
    *("decisions", "results", "storage", "io", "front", "datasets"),
]
PACKAGE = Path(bayes_irl.__file__).parent
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def nodes(module, kind):
    return [node for node in ast.walk(TREES[module]) if isinstance(node, kind)]


def imports(module):
    """Those inside functions and those for the type checker count too."""
    for node in nodes(module, ast.ImportFrom):
        for name in node.names:
            if (whole := f"{node.module}.{name.name}").startswith("bayes_irl."):
                inner = whole.removeprefix("bayes_irl.")
                yield inner if inner in TREES else inner.rpartition(".")[0]


def layer(module):
    return module.partition(".")[0]


def test_imports_run_one_way():
    upward = {
        (module, other)
        for module in TREES
        for other in imports(module)
        if LAYERS.index(layer(other)) > LAYERS.index(layer(module))
    }
    assert upward == {("front.model_file", "datasets")}  # for its table of names


def test_there_is_no_import_cycle():
    order = TopologicalSorter({module: set(imports(module)) for module in TREES}).static_order()
    assert set(order) == set(TREES)


def test_the_front_and_the_results_have_no_twins():
    shared = [module for module in TREES if layer(module) in ("front", "results")]
    kinds = ("continuous", "finite", "tabular", "basis")
    assert [module for module in shared if any(kind in module for kind in kinds)] == []


def test_nothing_asks_for_the_class_of_a_space_or_an_engine():
    homes = {
        node.name: layer(module)
        for module in TREES
        for node in nodes(module, ast.ClassDef)
        if module.startswith(("spaces.tabular", "spaces.basis", "engines"))
    }
    # The functions that a file can hold as data are no spaces.
    del homes["PowerFeature"], homes["Outside"]
    asked = []
    for module in TREES.keys() - {"front.fit"}:
        calls = nodes(module, ast.Call)
        tests = [c.args[1] for c in calls if ast.unparse(c.func) in ("isinstance", "issubclass")]
        tests += [pattern.cls for pattern in nodes(module, ast.MatchClass)]
        tests += [each for each in nodes(module, ast.Compare) if "type(" in ast.unparse(each)]
        names = {n.id for test in tests for n in ast.walk(test) if isinstance(n, ast.Name)}
        asked += [(module, name) for name in names & homes.keys() if homes[name] != layer(module)]
        asked += [(module, "MDP")] * ("MDP" in names and module != "front.mdp")
    assert asked == []


def test_only_the_file_format_names_the_inside_of_an_engine():
    inside = ("engines.closed_form", "engines.nuts")
    outside = (module for module in TREES if layer(module) != "engines")
    naming = {module for module in outside if any(o.startswith(inside) for o in imports(module))}
    assert naming == {"storage.schema"}


def test_each_class_name_is_used_once():
    names = Counter(node.name for module in TREES for node in nodes(module, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
