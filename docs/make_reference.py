"""Writes `reference.md` from the public names' signatures and docstrings.

It reads the source and imports none of it, so it needs neither TensorFlow nor TFF.
"""

import ast
import copy
import functools
import pathlib
import re
import textwrap
from typing import NamedTuple

PACKAGE = pathlib.Path(__file__).parents[1] / "tff_clientdata"
WIDTH = 100
# Classes that calls return, but that cannot be imported from `tff_clientdata`.
RETURNED = [("adapters.examples", "Examples"), ("rounds.pooled", "PooledBatches")]
# Classes whose constructors only the library calls.
NOT_CONSTRUCTED = {"Cohort", "Examples", "Partitions", "PooledBatches"}
# Members that only the library calls.
INTERNAL = {"LabelCounts.of", "Published.check", "Spread.of"}
HEAD = """# Reference

Every public name, with `cd` for `tff_clientdata`. Parameters after a `*` are passed by keyword.
`make reference` generates this page from the source.

<!-- fmt:off -->"""


class Found(NamedTuple):
    """A function, a class, a constant's value or a module, and the module that it is in."""

    module: str
    node: ast.AST


@functools.cache
def parse(module):
    """Returns a module's syntax tree, or `None`."""
    base = PACKAGE.joinpath(*module.split("."))
    for path in (base / "__init__.pyi", base / "__init__.py", base.with_suffix(".py")):
        if path.is_file():
            return ast.parse(path.read_text())
    return None


def assigned_name(node):
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0])
    return ast.unparse(node.target) if isinstance(node, ast.AnnAssign) else None


def resolve(module, name):
    """Returns what a name means in a module, following imports; `None` if it is not ours."""
    body = parse(module).body
    conditional = [line for node in body if isinstance(node, ast.If) for line in node.body]
    for node in body + conditional:
        if getattr(node, "name", None) == name:
            return Found(module, node)
        if assigned_name(node) == name and node.value:
            return Found(module, node.value)
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            if not node.level and not node.module.startswith(PACKAGE.name):
                return None
            home = (node.module or "").removeprefix(PACKAGE.name).strip(".")
            if home != module:
                return resolve(home, name)
    inner = f"{module}.{name}".strip(".")
    return Found(inner, parse(inner)) if parse(inner) else None


def look_up(module, expression):
    """Resolves an expression such as `Seed` or `seeds.Seed`."""
    if isinstance(expression, ast.Name):
        return resolve(module, expression.id)
    if isinstance(expression, ast.Attribute):
        owner = look_up(module, expression.value)
        if owner and isinstance(owner.node, ast.Module):
            return resolve(owner.module, expression.attr)
    return None


class Expander(ast.NodeTransformer):
    """Replaces the library's constants and type aliases with their values."""

    def __init__(self, module):
        self.module = module

    def visit(self, node):
        found = look_up(self.module, node)
        if found and isinstance(found.node, ast.ClassDef):
            return ast.Name(found.node.name)
        if found and isinstance(found.node, ast.expr) and not isinstance(found.node, ast.Call):
            return Expander(found.module).visit(copy.deepcopy(found.node))
        return self.generic_visit(node)


def shown(module, expression):
    return ast.unparse(Expander(module).visit(copy.deepcopy(expression)))


def type_of(module, annotation):
    """Returns an annotation as text, or nothing if it says nothing."""
    if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
        return annotation.value
    text = shown(module, annotation) if annotation else ""
    text = text.replace("os.PathLike[str]", "PathLike").replace("int | np.integer", "int")
    return "" if text == "Any" else text


def parameter(module, name, annotation, default=None):
    kind = type_of(module, annotation)
    text = f"{name}: {kind}" if kind else name
    return f"{text}{' = ' if kind else '='}{shown(module, default)}" if default else text


def function_parameters(module, function):
    args = function.args
    positional = args.posonlyargs + args.args
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
    listed = [(arg.arg, arg.annotation, d) for arg, d in zip(positional, defaults, strict=True)]
    if args.vararg or args.kwonlyargs:
        listed.append((f"*{args.vararg.arg if args.vararg else ''}", None))
    for arg, default in zip(args.kwonlyargs, args.kw_defaults, strict=True):
        listed.append((arg.arg, arg.annotation, default))
    if args.kwarg:
        listed.append((f"**{args.kwarg.arg}", None))
    return [parameter(module, *each) for each in listed if each[0] not in ("self", "cls")]


def lineage(found):
    """Returns a class and then its base classes in this library."""
    bases = filter(None, (look_up(found.module, base) for base in found.node.bases))
    return [found, *(ancestor for base in bases for ancestor in lineage(base))]


def is_decorated(node, *words):
    return any(word in ast.unparse(each) for each in node.decorator_list for word in words)


def has_fields(node):
    return is_decorated(node, "dataclass") or "NamedTuple" in map(ast.unparse, node.bases)


def field_parameters(found):
    """Returns the constructor's parameters of a dataclass or named tuple, inherited ones too."""
    fields = {}
    for module, owner in reversed(lineage(found)):
        for node in owner.body if has_fields(owner) else ():
            if not isinstance(node, ast.AnnAssign) or "ClassVar" in ast.unparse(node.annotation):
                continue
            default, options = node.value, {}
            if isinstance(default, ast.Call) and ast.unparse(default.func).endswith("field"):
                options = {keyword.arg: keyword.value for keyword in default.keywords}
                factory = options.get("default_factory")
                default = ast.Call(factory, [], []) if factory else options.get("default")
            if "init" not in options:
                is_keyword = "kw_only" in options or is_decorated(owner, "kw_only=True")
                text = parameter(module, node.target.id, node.annotation, default)
                fields[node.target.id] = text, is_keyword
    keywords = [text for text, is_keyword in fields.values() if is_keyword]
    positional = [text for text, is_keyword in fields.values() if not is_keyword]
    return positional + (["*", *keywords] if keywords else [])


def class_parameters(found):
    for owner in lineage(found):
        for node in owner.node.body:
            if getattr(node, "name", None) == "__init__":
                return function_parameters(owner.module, node)
        if has_fields(owner.node):
            return field_parameters(owner)
    return []


def call(name, parameters, result=""):
    """Returns a signature on one line, or with a line for each parameter."""
    end = f") -> {result}" if result else ")"
    line = f"{name}({', '.join(parameters)}{end}"
    if len(line) <= WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {each}," for each in parameters), end])


def signature(name, found):
    module, node = found
    if isinstance(node, ast.expr):
        return textwrap.fill(f"{name} = {shown(module, node)}", WIDTH, subsequent_indent="    ")
    if isinstance(node, ast.FunctionDef):
        result = type_of(module, node.returns)
        if is_decorated(node, "property", "overridable"):
            return f"{name}: {result}" if result else name
        return call(name, function_parameters(module, node), result)
    if parameters := node.name not in NOT_CONSTRUCTED and class_parameters(found):
        return call(name, parameters)
    bases = [shown(module, base) for base in node.bases]
    lines = [call(f"class {name}", [b for b in bases if b != "Cached" and b[0] != "_"])]
    if "enum.Enum" in bases:
        lines += [f"    {member}" for member in filter(None, map(assigned_name, node.body))]
    return "\n".join(lines).removesuffix("()")


def markdown(node):
    """Returns a Google-style docstring as Markdown."""
    blocks = []
    for block in (ast.get_docstring(node) or "").split("\n\n"):
        title, _, rest = block.partition("\n")
        rest = textwrap.dedent(rest)
        if title in ("Args:", "Attributes:", "Raises:"):
            items = re.sub(r"(?m)^(\S[^:\n]*):", r"- `\1`:", re.sub(r"\n\s+", " ", rest))
            block = f"{title}\n\n{items}"
        elif title in ("Returns:", "Yields:"):
            block = f"{title} {rest}"
        elif title.startswith("Example"):
            block = f"```py\n{rest}\n```"
        blocks.append(block)
    return "\n\n".join(blocks)


def description(found):
    if not isinstance(found.node, ast.expr):
        return markdown(found.node)
    body = parse(found.module).body  # A constant's docstring follows its assignment.
    at = next(at for at, node in enumerate(body) if getattr(node, "value", None) is found.node)
    return markdown(ast.Module(body[at + 1 :], []))


def members(found):
    """Returns a class's own documented methods and properties, and any `__call__` it inherits."""
    listed = {}
    for module, owner in lineage(found):
        for node in owner.body:
            if not isinstance(node, ast.FunctionDef) or not markdown(node):
                continue
            is_public = node.name[0] != "_" and f"{owner.name}.{node.name}" not in INTERNAL
            if node.name == "__call__" or (is_public and owner is found.node):
                listed.setdefault(node.name, Found(module, node))
    return listed


def entries(prefix, name, found, level="###"):
    yield f"{level} `{f'{prefix}.{name}'.lstrip('.')}`"
    yield f"```py\n{signature(name, found)}\n```\n\n{description(found)}".strip()
    if isinstance(found.node, ast.ClassDef):
        for member_name, member in members(found).items():
            yield from entries(name, member_name, member, "####")


def public_names(module):
    body = parse(module).body
    for node in body:
        if assigned_name(node) == "__all__":
            return ast.literal_eval(node.value)
    if not module:
        return [node.names[0].name for node in body if isinstance(node, ast.ImportFrom)]
    return [node.name for node in body if getattr(node, "name", "_")[0] != "_"]


def sections(title, module):
    """Yields the title and the paragraphs of a module, and then of each public submodule."""
    named = {name: resolve(module, name) for name in sorted(public_names(module), key=str.lower)}
    inner = {name: found for name, found in named.items() if isinstance(found.node, ast.Module)}
    paragraphs = [markdown(parse(module))] if module else []
    for name, found in named.items():
        if name not in inner:
            paragraphs += entries(title, name, found)
    yield f"`{title}`", paragraphs
    for name, found in inner.items():
        yield from sections(f"{title}.{name}", found.module)


def reference():
    returned = [text for home, name in RETURNED for text in entries("", name, resolve(home, name))]
    parts = dict([*sections("cd", ""), ("Returned objects", returned)])
    links = [
        f"[{title}](#{re.sub('[`.]', '', title.lower()).replace(' ', '-')})" for title in parts
    ]
    body = [text for title, paragraphs in parts.items() for text in [f"## {title}", *paragraphs]]
    return "\n\n".join([HEAD, ",\n".join(links), *body]) + "\n"


if __name__ == "__main__":
    pathlib.Path(__file__).with_name("reference.md").write_text(reference())
