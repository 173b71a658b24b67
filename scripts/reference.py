"""Writes docs/reference/ from the docstrings, the public headers and the command's help."""

import ast
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import surface

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs/reference"
HEADERS = ["tensor", "meta", "math", "collate", "model", "run", "image", "io", "convert", "dtype", "error", "threads"]

PYTHON = """\
# Python reference

`make docs` writes this page from the docstrings. Its examples run as tests, after `import numpy as np` and
`import serrate as sr`. An argument that is a tensor may be anything that [`asarray`](#serrateasarray) takes.
"""
CPP = """\
# C++ reference

`make docs` writes this page from the public headers, which `<serrate/serrate.h>` includes together. Bad input throws
`serrate::Error`. Options are structs for designated initialisers, as in `x.sum(1, {.keepdims = true})`, and grow at the
end. [Installing](../installing.md#from-c) has the CMake package.
"""
COMMAND = """\
# Command reference

`make docs` writes this page from `--help`. [The command](../command.md) says what the flags do in full.
"""


def fenced(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


def link_to(heading: str, text: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[`{text}`](#{anchor})"


def type_text(annotation: ast.expr) -> str:
    long_prefixes = r"\b(collections\.abc|typing|numpy\.typing|onnx\.onnx_ml_pb2|serrate\._core)\."
    return re.sub(long_prefixes, "", ast.unparse(annotation))


def signature_of(name: surface.Name) -> str | None:
    """As a user calls it. A long one has a line for each argument."""
    function = name.definition()
    if function is None:
        return None
    # The types hold commas too, so they stand aside while the list is split.
    types = {}
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg) and argument.annotation:
            types[argument.arg], argument.annotation = type_text(argument.annotation), None
    parts = []
    for part in ast.unparse(function.args).split(", "):
        key, _, default = part.partition("=")
        kind = types.get(key.lstrip("*"))
        parts.append(f"{key}{f': {kind}' if kind else ''}{f' = {default}' if default else ''}")
    called = name.path.removesuffix(".__init__").rpartition(".")[2]
    result = f" -> {type_text(function.returns)}" if function.returns and not name.path.endswith("__init__") else ""
    line = f"{called}({', '.join(parts)}){result}"
    return line if len(line) <= 100 else f"{called}(\n" + "".join(f"    {part},\n" for part in parts) + f"){result}"


def python_entry(name: surface.Name) -> Iterator[str]:
    if not name.path.endswith("__init__"):
        level = 2 if inspect.ismodule(name.item) else 4 if name.is_member else 3
        yield f"{'#' * level} `{name.path.removeprefix('serrate.') if name.is_member else name.path}`"
    if signature := signature_of(name):
        yield fenced("py", signature)
    for paragraph in filter(None, name.doc.split("\n\n")):
        yield fenced("pycon", paragraph) if paragraph.startswith(">>>") else paragraph


def python_page() -> Iterator[str]:
    names = [name for name in surface.python_names() if name.doc or name.definition()]
    yield PYTHON.strip()
    for module in surface.MODULES:
        own = [name.path for name in names if name.path.rpartition(".")[0] == module]
        links = [link_to(path, path.rpartition(".")[2]) for path in own if path not in surface.MODULES]
        yield f"**{link_to(module, module)}:** " + ", ".join(links)
    for name in names:
        yield from python_entry(name)


def without_bodies(text: str) -> str:
    """Ends each inline function after its parameters."""
    start = re.compile(r"\)( const)?( noexcept)?(?:\s+: [^;{]*)? \{")
    while found := start.search(text):
        end, depth = found.end(), 1
        while depth > 0:
            depth += {"{": 1, "}": -1}.get(text[end], 0)
            end += 1
        text = f"{text[: found.start()]}){found[1] or ''}{found[2] or ''};{text[end:]}"
    return text


def public_part(header: str) -> str:
    """The declarations that users may name, with their comments. It counts on the layout that clang-format gives."""
    for hidden in [
        r"^#[^\n]*\n",
        r"^ *// NOLINT[^\n]*\n",
        r"^(//[^\n]*\n)?namespace (detail|tensor|runtime) \{\n.*?^\}  // namespace \w+\n",
        r"^\n private:\n.*?(?=^\};)",
        r"^class \w+;\n",
        # The definitions of templates that were declared earlier.
        r"(?<=\n\n)template <class Nested>\n.*?^\}\n",
    ]:
        header = re.sub(hidden, "", header, flags=re.MULTILINE | re.DOTALL)
    return re.sub(r"\n{3,}", "\n\n", without_bodies(header).replace("inline Tensor", "Tensor")).strip()


def cpp_page() -> Iterator[str]:
    paths = [path for path in (ROOT / "include/serrate").glob("*.h") if path.stem != "serrate"]
    paths.sort(key=lambda path: HEADERS.index(path.stem))
    yield CPP.strip()
    yield ", ".join(link_to(f"serrate/{path.name}", path.name) for path in paths)
    for path in paths:
        yield f"## `serrate/{path.name}`"
        yield fenced("c++", public_part(path.read_text()))


def command_page() -> Iterator[str]:
    yield COMMAND.strip()
    for command, page in surface.help_pages().items():
        yield f"## `{command}`"
        yield fenced("text", "\n".join(line.rstrip() for line in page.splitlines()))


def pages() -> dict[Path, str]:
    parts = {"python.md": python_page(), "cpp.md": cpp_page(), "command.md": command_page()}
    return {FOLDER / name: "\n\n".join(page) + "\n" for name, page in parts.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text)
