"""Writes `reference.md` from the public names' signatures and docstrings."""

import ast
import functools
import pathlib
import re
import textwrap

PACKAGE = pathlib.Path(__file__).parents[1] / "tff_clientdata"
Definition = ast.FunctionDef | ast.ClassDef


@functools.cache
def parse(module):
    """Returns a module's syntax tree, or `None`. Nothing is imported, so TFF is not needed."""
    base = PACKAGE.joinpath(*module.split("."))
    for path in (base / "__init__.pyi", base / "__init__.py", base.with_suffix(".py")):
        if path.is_file():
            return ast.parse(path.read_text())
    return None


def resolve(module, name):
    """Returns the definition of a name, following imports, or the module's name if it is one."""
    for node in parse(module).body:
        if isinstance(node, Definition) and node.name == name:
            return node
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            home = (node.module or "").removeprefix("tff_clientdata").strip(".")
            if home != module:
                return resolve(home, name)
    inner = f"{module}.{name}".strip(".")
    return inner if parse(inner) else None


def public_names(module):
    body = parse(module).body
    for node in body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return ast.literal_eval(node.value)
    if not module:
        return [node.names[0].name for node in body if isinstance(node, ast.ImportFrom)]
    return [node.name for node in body if isinstance(node, Definition) and node.name[0] != "_"]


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


def signature(node):
    if isinstance(node, ast.ClassDef):
        inits = [n for n in node.body if getattr(n, "name", None) == "__init__"]
        fields = [n for n in node.body if isinstance(n, ast.AnnAssign) and n.target.id[0] != "_"]
        if inits:
            return signature(inits[0])
        return f"({', '.join(n.target.id for n in fields)})" if fields else ""
    if any("property" in ast.unparse(decorator) for decorator in node.decorator_list):
        return ""
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return f"({re.sub(r'^(self|cls)(, )?', '', ast.unparse(node.args))})"


def entries(name, node, level="###"):
    yield f"{level} `{name}{signature(node)}`\n\n{markdown(node)}"
    for member in node.body if isinstance(node, ast.ClassDef) else ():
        if isinstance(member, ast.FunctionDef) and member.name[0] != "_" and markdown(member):
            yield from entries(f"{name}.{member.name}", member, "####")


def section(title, module):
    found = {name: resolve(module, name) for name in sorted(public_names(module), key=str.lower)}
    yield f"## `{title}`\n\n{markdown(parse(module)) if module else ''}".strip()
    for name, node in found.items():
        if isinstance(node, Definition):
            yield from entries(name, node)
    for name, inner in found.items():
        if isinstance(inner, str):
            yield from section(f"{title}.{name}", inner)


def reference():
    head = "# Reference\n\nGenerated from the docstrings by `make reference`."
    return "\n\n".join([head, *section("tff_clientdata", "")]) + "\n"


if __name__ == "__main__":
    pathlib.Path(__file__).with_name("reference.md").write_text(reference())
