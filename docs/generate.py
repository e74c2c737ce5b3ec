"""Write the reference pages that come from the code: `make docs`."""

import ast
import importlib.util
import inspect
import pkgutil
from pathlib import Path

import typer

from fedreg.cli.commands import app
from fedreg.cli.lookup import spelt
from fedreg.config.core_options import CORE
from fedreg.hookspecs import plural
from fedreg.protocol import Recipe
from fedreg.protocol.options import Part, options_of
from fedreg.protocol.roles import ROLES, part_kinds, recipe_roles
from fedreg.registry import catalog, discovery
from fedreg.registry.registration import words

REFERENCE = Path(__file__).parent / "reference"
NOTICE = "<!-- `make docs` writes this page from the code. Don't edit it by hand. -->"
PUBLIC = (
    "fedreg fedreg.protocol fedreg.tree fedreg.data fedreg.testing fedreg_standard fedreg_flower "
    "fedreg.engine fedreg.deployment"
)


def pages():
    """Return the text of each page, by its path."""
    blocks = {"commands": commands(), "options": options(), "api": api()}
    return {REFERENCE / f"{k}.md": "\n\n".join([NOTICE, *v]) + "\n" for k, v in blocks.items()}


def table(headings, rows):
    def line(cells):
        return "| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in cells) + " |"

    return "\n".join([line(headings), "|---" * len(headings) + "|", *map(line, rows)])


def commands():
    yield "# Commands"
    yield "[Exit statuses](results.md#exit-status) are listed with the results."
    for name, command in typer.main.get_command(app).commands.items():
        yield f"## fedreg {name}"
        yield inspect.cleandoc(command.help)
        rows = []
        for each in command.params:
            flags = ", ".join(flag for flag in each.opts if flag.startswith("-"))
            rows.append([f"`{' '.join(filter(None, [flags, each.metavar]))}`", each.help or ""])
        yield table(["Argument", "Meaning"], rows)


def options():
    known = catalog.Catalog([each for each in discovery.installed() if each.is_built_in])
    yield "# Options"
    yield (
        "This page lists every built-in part with its options. Another page explains "
        "[how to set them](../how-to/options.md). A task's own defaults, which are listed "
        "[with the task](#tasks), replace those of the parts."
    )
    yield "## Algorithms"
    recipes, roles = map(known.recipe, known.names("algorithm")), recipe_roles()[:3]
    rows = [
        [f"`{r.name}`", r.description, *(link(getattr(r, o.name)) for o in roles)] for r in recipes
    ]
    yield table(["Algorithm", "Description", *(words(o.name).capitalize() for o in roles)], rows)
    yield "## Every run"
    for name, part in CORE.items():
        yield from part_section(name, part, {})
    for kind in sorted(part_kinds(), key=lambda kind: kind == "task"):
        parts = {name: known.find(kind, name).declaration() for name in known.names(kind)}
        if parts:
            yield f"## {plural(words(kind)).capitalize()}"
        described = {}
        # The usual part and the plainest ones come first, so that the others can refer to them.
        usual = getattr(Recipe, kind, None)
        for name in sorted(parts, key=lambda name: (name != usual, len(parts[name].__mro__))):
            yield from part_section(name, parts[name], described)


def link(part):
    return f"[`{part}`](#{part})"


def part_section(name, part, described):
    """Yield a part's section. An option that is in `described` is only named."""
    yield f"### {name}"
    yield inspect.cleandoc(part.__doc__)
    rows, shared = [], {}
    for each in options_of(part).values():
        first, default = described.setdefault(
            (each.name, each.help, each.expects), (name, each.default)
        )
        if first == name:
            rows.append([f"`{each.name}`", f"`{spelt(each.default)}`", each.help, each.expects])
        else:
            changed = "" if each.default == default else f" (default `{spelt(each.default)}`)"
            shared.setdefault(first, []).append(f"`{each.name}`{changed}")
    if rows:
        yield table(["Option", "Default", "Meaning", "Takes"], rows)
    following = [f"`{each.name}`" for each in options_of(part).values() if each.follows]
    if following and getattr(part, "evaluates", True):  # A training client follows nobody.
        leader = words(next(r.leader for r in ROLES.values() if issubclass(part, r.bases)))
        yield f"Unless you set them, these follow the {leader}: {', '.join(following)}."
    for first, names in shared.items():
        yield f"It shares these options with {link(first)}: {', '.join(names)}."
    if defaults := getattr(part, "defaults", None):
        settings = ", ".join(f"`{key}={spelt(value)}`" for key, value in defaults.items())
        yield f"It gives other parts these defaults: {settings}."


def api():
    yield "# Python API"
    yield (
        "These names are public, and [keep working](../development.md#compatibility) in later "
        "releases. Everything else is private."
    )
    public = {m: pkgutil.resolve_name(m).__all__ for m in PUBLIC.split()}
    everyone = {name for names in public.values() for name in names}
    for module, names in public.items():
        yield f"## {module}"
        for name in sorted(names):
            if module == "fedreg" and name in public["fedreg.protocol"]:
                yield f"`fedreg.{name}` is [`fedreg.protocol.{name}`](#{name.lower()})."
        for name in sorted(
            set(names) - set(public["fedreg.protocol"] if module == "fedreg" else ())
        ):
            home, node, text = definition(module, name)
            yield f"### {name}"
            if isinstance(node, ast.ClassDef):
                bases, members = members_of(home, node, everyone)
                yield f"`class {name}({', '.join(bases)})`" if bases else f"`class {name}`"
                yield text
                if members:
                    yield table(["Member", "Description"], members.values())
            else:
                yield from filter(None, [f"`{name if name[0] == '_' else signature(node)}`", text])


def statements(body):
    """Yield the name, the node and the docstring of each definition in a module or a class."""
    for node, after in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node, ast.get_docstring(node) or ""
        elif isinstance(node, ast.AnnAssign | ast.Assign):
            target = node.target if isinstance(node, ast.AnnAssign) else node.targets[0]
            is_documented = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
            text = inspect.cleandoc(after.value.value) if is_documented else ""
            yield ast.unparse(target), node, text


def definition(module, name):
    """Follow a name through imports. Return its module, node and docstring, if it is fedreg's."""
    body = ast.parse(Path(importlib.util.find_spec(module).origin).read_text()).body
    for found, node, text in reversed(list(statements(body))):
        if found == name:
            return module, node, text
    for node in (inner for each in body for inner in ast.walk(each)):
        is_ours = isinstance(node, ast.ImportFrom) and node.module.startswith("fedreg")
        if is_ours and name in (alias.name for alias in node.names):
            return definition(node.module, name)
    return None


def members_of(module, node, public):
    """Return a class's public bases, and a row for each member that none of them explains."""
    bases, members = [], {}
    for base in map(ast.unparse, node.bases):
        if base not in public and (found := definition(module, base)):
            more_bases, more_members = members_of(*found[:2], public)
            bases, members = bases + more_bases, members | more_members
        else:
            bases.append(base)
    for name, member, text in statements(node.body):
        match member:
            case ast.AnnAssign(value=ast.Call(func=ast.Name("option"), args=[default, help])):
                text = ast.literal_eval(help)
                member = ast.AnnAssign(member.target, member.annotation, default, simple=1)
        is_override = not (text or isinstance(member, ast.AnnAssign) or "enum.IntEnum" in bases)
        if (name == "__init__" or not name.startswith("_")) and not is_override:
            members[name] = [f"`{signature(member)}`", text or inherited(module, node, name)]
    return bases, members


def inherited(module, node, name):
    """Return the description of an option, or that of a base's member of the same name."""
    declared = getattr(importlib.import_module(module), node.name)
    if issubclass(declared, Part) and name in options_of(declared):
        return options_of(declared)[name].help
    if any(name in options_of(base) for base in declared.__mro__ if issubclass(base, Part)):
        return "This is fixed here, and is no option."
    for base in (each for each in declared.__mro__[1:] if each.__module__.startswith("fedreg")):
        for found, _, text in statements(definition(base.__module__, base.__name__)[1].body):
            if found == name and text:
                return text
    return ""


def signature(node):
    if not isinstance(node, ast.FunctionDef):
        return ast.unparse(node)
    if any("property" in ast.unparse(each) for each in node.decorator_list):
        return f"{node.name}: {ast.unparse(node.returns)}"
    for each in ast.walk(node.args):
        if isinstance(each, ast.arg):
            each.annotation = None
    arguments = ast.unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    return f"{node.name}({arguments}) -> {ast.unparse(node.returns)}"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
