"""The built-in plugins are written on the public names, and the manual describes each of those."""

import ast
import importlib
import re

import fedreg_standard
from tests.helpers import ROOT

PUBLIC = "fedreg fedreg.protocol fedreg.data fedreg.engine fedreg.deployment".split()


def imported(folder):
    """Yield the module and the name of everything that the files in a folder import by name."""
    for file in (ROOT / "plugins" / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from ((node.module, each.name) for each in node.names)


def test_the_plugins_take_only_public_names_from_the_public_modules():
    """import-linter keeps them out of the other modules."""
    names = {(module, name) for module, name in imported(".") if module in PUBLIC}
    private = {(m, n) for m, n in names if n not in importlib.import_module(m).__all__}
    assert private == {("fedreg", "tree"), ("fedreg", "deployment")}  # Public modules.


def test_the_algorithms_build_only_on_what_a_plugin_can():
    found = imported("fedreg_standard/algorithms")
    bases = {name for module, name in found if module.startswith("fedreg_standard.")}
    # FedAvg itself has two private optimizers, and two algorithms name its module.
    assert bases - set(fedreg_standard.__all__) == {"ClientAdam", "Optimizer", "fedavg"}


def test_every_public_member_has_a_description():
    rows = re.findall(r"^\| `(.*)` \|(.*)\|$", (ROOT / "docs/reference/api.md").read_text(), re.M)
    assert len(rows) > 300
    assert [member for member, description in rows if not description.strip()] == []
