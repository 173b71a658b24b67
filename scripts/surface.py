"""Lists the public names of the built package and command, and writes them to tests/package/surface.txt.

A program that follows the docs must keep working. So the record takes any addition, but loses or changes a line only
if CHANGELOG.md gives the upgrade step for it.
"""

import ast
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import serrate

RECORD = Path(__file__).parents[1] / "tests/package/surface.txt"
CHANGELOG = Path(__file__).parents[1] / "CHANGELOG.md"
PROGRAM = Path(serrate.__file__).parents[2] / "cli/serrate"
MODULES = [
    "serrate",
    "serrate.image",
    "serrate.torch",
    "serrate.backend",
    "serrate.dask",
    "serrate.export",
    "serrate.onnxruntime",
]
# Private, but pickles name them.
RESTORERS = ["serrate._core._restore_meta", "serrate._core._restore_tensor", "serrate.torch._tensor._restore"]
# Other special methods are called by Python, whose protocols fix their arguments.
CALLED_BY_USERS = ("__init__", "__call__")
NO_DEFAULT = inspect.Parameter.empty


@dataclass(frozen=True)
class Name:
    """A module, class, function, method, property or constant."""

    path: str
    item: Any
    is_member: bool = False

    @property
    def is_special(self) -> bool:
        return self.path.endswith("__")

    @property
    def is_constant(self) -> bool:
        return not (callable(self.item) or inspect.ismodule(self.item) or isinstance(self.item, property))

    @property
    def is_native(self) -> bool:
        """nanobind's functions have their signature as the first line of their docstring."""
        return hasattr(self.item, "__nb_signature__")

    @property
    def doc(self) -> str:
        if isinstance(self.item, property):
            return Name(self.path, self.item.fget).doc
        # A constant has only the docstring of its class.
        text = "" if self.is_constant else self.item.__doc__ or ""
        return inspect.cleandoc(text.partition("\n")[2] if self.is_native else text)

    def definition(self) -> ast.FunctionDef | None:
        """The signature without `self`, if it is a function whose arguments are the user's to write."""
        if inspect.isclass(self.item) or not callable(self.item):
            return None
        if self.is_special and not self.path.endswith(CALLED_BY_USERS):
            return None
        if self.is_native:
            text = self.item.__doc__.partition("\n")[0]
        else:
            text = f"f{inspect.signature(self.item)}".replace("<factory>", "...")
        function = parse(text[text.index("(") :])
        for arguments in (function.args.posonlyargs, function.args.args):
            arguments[:] = [argument for argument in arguments if argument.arg != "self"]
        return function


def parse(signature: str) -> ast.FunctionDef:
    (function,) = ast.parse(f"def f{signature}: ...").body
    assert isinstance(function, ast.FunctionDef)
    return function


def members(path: str, owner: type) -> Iterator[Name]:
    """What the class defines itself. Of what it overrides in another library's class, only what it documents."""
    for key in sorted(vars(owner), key=lambda key: (key != "__init__", key.startswith("_"), key.lower())):
        name = Name(f"{path}.{key}", getattr(owner, key), is_member=True)
        if name.is_special:
            # Python makes up others, which differ between its versions.
            is_public = name.is_native or (key in CALLED_BY_USERS and inspect.isfunction(name.item))
        else:
            is_override = any(key in vars(base) for base in owner.__mro__[1:])
            is_public = not key.startswith("_") and bool(name.doc or not is_override)
        if is_public and (callable(name.item) or isinstance(name.item, property)):
            yield name


def python_names() -> Iterator[Name]:
    """Each module, and after it its classes with their members, and its functions."""
    for path in MODULES:
        module = importlib.import_module(path)
        yield Name(path, module)
        for key in sorted(module.__all__):
            name = Name(f"{path}.{key}", getattr(module, key))
            if not inspect.ismodule(name.item):
                yield name
            if inspect.isclass(name.item):
                yield from members(name.path, name.item)


def help_pages() -> dict[str, str]:
    """What `--help` prints for the command and for each subcommand."""

    def page(*words: str) -> str:
        return subprocess.check_output([PROGRAM, *words, "--help"], text=True).strip()

    subcommands = re.findall(r"^  ([a-z]+) ", page(), re.MULTILINE)
    return {"serrate": page()} | {f"serrate {name}": page(name) for name in subcommands}


def flags_in(page: str) -> dict[str, bool]:
    """Whether each flag takes a value."""
    found = re.findall(r"^ +((?:-\w, *)?--[\w-]+)( \S)?", page, re.MULTILINE)
    return {flag: bool(value) for spellings, value in found for flag in re.split(", *", spellings)}


def config_keys(command: str, flags: list[str]) -> list[str]:
    """The flags that a file may hold: those which the command does not refuse as it refuses a made-up one."""
    with tempfile.TemporaryDirectory() as folder:

        def answer(key: str) -> str:
            Path(folder, "flags").write_text(f"{key.replace('-', '_')} = 1\n")
            words: list[str | Path] = [PROGRAM, *command.split()[1:], "--config", "flags"]
            complaint = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False).stderr
            return complaint.replace(f"--{key}", "")

        refusal = answer("made-up")
        keys = [flag[2:] for flag in flags if flag.startswith("--") and flag != "--help"]
        return [key.replace("-", "_") for key in keys if answer(key) != refusal]


def python_lines() -> Iterator[str]:
    for name in [*python_names(), *(Name(path, pkgutil.resolve_name(path)) for path in RESTORERS)]:
        if function := name.definition():
            for argument in ast.walk(function.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
            yield f"{name.path}({ast.unparse(function.args)})"
        else:
            yield name.path
        if isinstance(name.item, property) and name.item.fset:
            yield f"{name.path} = VALUE"
    # This property's value can also be called.
    yield f"serrate.Tensor.size({', '.join(inspect.signature(serrate.zeros(1).size).parameters)})"


def command_lines() -> Iterator[str]:
    for command, page in help_pages().items():
        flags = flags_in(page)
        yield from (f"{command} {flag}{' VALUE' * takes_value}" for flag, takes_value in flags.items())
        if "--config" in flags:
            yield from (f"{command} --config: {key}" for key in config_keys(command, list(flags)))


def lines() -> list[str]:
    return [*python_lines(), *sorted(command_lines())]


def demands(signature: str) -> dict[tuple[str, object], object]:
    """Each place and keyword by which a call can give an argument, with its default."""
    function = eval(f"lambda {signature}: None")  # The defaults are literals.
    ways: dict[tuple[str, object], object] = {}
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            ways["rest", parameter.kind] = None
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            ways["place", place] = parameter.default
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            ways["keyword", parameter.name] = parameter.default
        if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
            ways["both", (place, parameter.name)] = parameter.default
    return ways


def serves(new: str, old: str) -> bool:
    """Whether every use that the old line allows means the same under the new one."""
    (new_name, _, new_rest), (old_name, _, old_rest) = new.partition("("), old.partition("(")
    if new_name != old_name or not (new_rest and old_rest):
        return new == old
    now, before = demands(new_rest[:-1]), demands(old_rest[:-1])
    stays = all(way in now and default in (NO_DEFAULT, now[way]) for way, default in before.items())
    return stays and all(before.get(way) is NO_DEFAULT for way, default in now.items() if default is NO_DEFAULT)


def has_upgrade_step(line: str, changelog: str) -> bool:
    """Whether the newest section of the changelog names the line's function, flag or key among its removals."""
    words = line.removesuffix(" = VALUE").removesuffix(" VALUE").partition("(")[0].split()
    newest = changelog.partition("\n## ")[2].partition("\n## ")[0]
    removals = newest.partition("\n### Removed or renamed\n")[2].partition("\n### ")[0]
    return f"`{words[-1]}`" in removals


def broken(recorded: list[str], present: list[str], changelog: str) -> list[str]:
    lost = [old for old in recorded if not any(serves(new, old) for new in present)]
    return [line for line in lost if not has_upgrade_step(line, changelog)]


if __name__ == "__main__":
    present = lines()
    if lost := broken(RECORD.read_text().splitlines(), present, CHANGELOG.read_text()):
        sys.exit("These are missing or changed, and CHANGELOG.md has no upgrade step for them:\n  " + "\n  ".join(lost))
    RECORD.write_text("".join(f"{line}\n" for line in present))
