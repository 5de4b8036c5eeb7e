"""The rules of docs/architecture.md that the imports can show."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
    for root, package in ((ROOT, "sffl_snn"), (ROOT / "hardware", "sffl_chip"))
    for path in (root / package).rglob("*.py")
}
TREES = {name: ast.parse(path.read_text("utf-8")) for name, path in SOURCES.items()}


def imports(module):
    """Also those inside functions, and those for type checking."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in inner)


def package_of(module):
    return ".".join(module.split(".")[:2])


def test_no_modules_and_no_packages_import_each_other():
    """`sffl_snn` itself only lends its public names, lazily."""
    modules = {name: set(imports(name)) & set(SOURCES) - {"sffl_snn"} for name in SOURCES}
    packages = defaultdict(set)
    for name, imported in modules.items():
        packages[package_of(name)] |= set(map(package_of, imported)) - {package_of(name)}
    for graph in (modules, packages):
        TopologicalSorter(graph).prepare()


def test_the_chip_package_needs_no_torch_and_the_graph_nothing_else():
    for name in SOURCES:
        imported = set(imports(name))
        if name.startswith("sffl_chip"):
            assert not {each.partition(".")[0] for each in imported} & {"torch", "sffl_snn"}, name
        if name.startswith(("sffl_chip.graph", "sffl_chip.fused")):
            ours = {package_of(each) for each in imported if each in SOURCES}
            assert ours <= {
                "sffl_chip.graph",
                "sffl_chip.fused",
                "sffl_chip.errors",
                "sffl_chip.batching",
            }, name
