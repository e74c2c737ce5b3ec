import tomllib
from pathlib import Path

import pytest

from fedreg.template import PARTS


@pytest.mark.slow
@pytest.mark.parametrize("part", PARTS)
def test_the_package_is_listed_and_passes_its_own_tests(cli, install_plugin, monkeypatch, part):
    monkeypatch.setattr("fedreg.registry.catalog.DEFAULT_BACKENDS", ["torch"])
    assert 'pip install -e "./My_idea-2[test]"' in cli("new", "My_idea-2", "--part", part).stdout
    project = tomllib.loads(Path("My_idea-2/pyproject.toml").read_text())["project"]
    (module,) = project["entry-points"]["fedreg"].values()
    install_plugin(module, Path("My_idea-2/src", module, "__init__.py").read_text())
    assert "My_idea-2" in cli("list").stdout
    tests = {}
    exec(Path(f"My_idea-2/tests/test_{module}.py").read_text(), tests)
    tests["test_it_is_installed"]()
    tests["test_it_conforms"]()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["../up"], "can't name a package"),
        (["2fast"], "can't name a package"),
        (["median"], "The aggregator 'median' exists"),
        (["standard"], "fedreg_standard is installed"),
        (["mine", "--part", "client"], "Did you mean 'client-update'"),
        (["kept"], "exists already"),
    ],
)
def test_a_bad_name_writes_nothing(cli, arguments, cause):
    Path("kept").mkdir()
    Path("kept/README.md").write_text("mine")
    done = cli("new", *arguments)
    assert (done.returncode, cause in done.stderr) == (2, True)
    assert sorted(map(str, Path().rglob("*"))) == ["kept", "kept/README.md"]
    assert Path("kept/README.md").read_text() == "mine"
