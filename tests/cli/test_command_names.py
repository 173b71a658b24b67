"""Names that files chose stay plain text in the terminal, in JSON, in exceptions and in paths."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from command_support import Command, encoder, files_in, load_archive, save_model, save_samples, value
from onnx import helper

import serrate as sr

UNRULY_NAME = "é\x1b[2J\n\x9b\u202e"
ESCAPED_NAME = r"é\x1b[2J\x0a\u009b\u202e"
# `unruly_model` turns the ~ into a byte that is not UTF-8, which protobuf would refuse.
WORST_NAME = "é\x1b]0;title\x07\r\0\x9b\u202e~~~end"


def is_plain(text: str) -> bool:
    return all(line.isprintable() for line in text.split("\n"))


def unruly_model() -> Path:
    """Its input, its output, its node and its length all have the worst name, and its output needs a repair."""
    x, y = WORST_NAME + "x", WORST_NAME + "y"
    nodes = [helper.make_node("Gather", ["table", x], [y], WORST_NAME)]
    path = Path(
        save_model(nodes, [value(x, "i8", [WORST_NAME])], [value(y, "f8", [WORST_NAME])], {"table": np.ones(2, "f")})
    )
    path.write_bytes(path.read_bytes().replace(b"~~~", b"\xff\xc0\x80"))
    return path


def with_outputs(names: list[str], shape: list[int]) -> str:
    nodes = [helper.make_node("Mul", ["x", f"w{place}"], [name]) for place, name in enumerate(names)]
    weights = {f"w{place}": np.array(place, "f") for place in range(len(names))}
    return save_model(nodes, [value("x", "f4", shape)], [value(name, "f4", shape) for name in names], weights)


def test_keys_and_file_names_are_escaped(command: Command) -> None:
    key = "é\r\x9b\u202e"
    np.savez("a.npz", **{key: 1})
    assert command("show", "a.npz").stdout == r"é\x0d\u009b\u202e: int64 ()" + "\n"
    printed = command("show", "a.npz", "--json").stdout
    assert printed.isascii()
    assert list(json.loads(printed)["tensors"]) == [key]

    Path("in").mkdir()
    Path(os.fsdecode(b"in/\xff" + UNRULY_NAME.encode() + b".npy")).touch()
    assert rf"in/\xff{ESCAPED_NAME}.npy" in command("run", encoder(), "in", "-o", "out", status=1).stderr


def test_a_models_names_are_escaped_in_every_report(command: Command) -> None:
    model = unruly_model()
    save_samples("in", good=[1], out_of_range=[5], too_deep=[[[1]]])
    np.savez("in/other_key.npz", **{UNRULY_NAME: 1})
    for arguments, status in [
        (["show", model, "--explain"], 0),
        (["show", model, "--strict"], 1),
        (["run", model, "in", "-o", "out"], 1),
        (["run", model, "in", "-o", "out", "--outputs", "absent"], 2),
        (["bench", model, "in"], 1),
        (["convert", model, "-o", "standard.onnx"], 0),
    ]:
        result = command(*arguments, status=status)
        assert is_plain(result.stdout + result.stderr), arguments
        assert "end" in result.stdout + result.stderr, arguments
    assert np.load("out/good.npy").tolist() == [1]
    shown = command("show", model, "--json", "--explain").stdout
    assert is_plain(shown)
    assert json.loads(shown)["inputs"][0]["name"] == WORST_NAME.replace("~", "\ufffd") + "x"


@pytest.mark.usefixtures("program")
def test_exceptions_hold_the_whole_name_as_plain_text() -> None:
    model = sr.Model(unruly_model())
    name = model.inputs[0].name
    for call in [
        lambda: model.run({}),
        lambda: model.run({name: np.array([5])}),
        lambda: model.map({name: np.ones((1, 1))}),
        lambda: sr.Model("model.onnx", strict=True),
        lambda: sr.load(name.replace("\0", "") + ".npy"),
    ]:
        with pytest.raises((sr.ModelError, OSError), match=r"é\\x1b.*\\xff\\xc0\\x80end") as caught:
            call()
        assert is_plain(str(caught.value))


def test_metadata_is_escaped(command: Command) -> None:
    sr.save("a.safetensors", sr.asarray([1], meta={WORST_NAME: {WORST_NAME: [WORST_NAME]}, "path": "caf\udce9"}))
    assert is_plain(command("show", "a.safetensors").stdout)
    shown = command("show", "a.safetensors", "--json").stdout
    assert is_plain(shown)
    assert json.loads(shown)["meta"] == {WORST_NAME: {WORST_NAME: [WORST_NAME]}, "path": "caf\ufffd"}


def test_the_names_of_outputs_cannot_steer_a_results_path(command: Command) -> None:
    endings = {
        "../../up": ".._.._up",
        "/etc/x": "_etc_x",
        "a\0b": "a_b",
        "a\\b": "a_b_4",
        "Läsion": "Läsion",
        "é\u202e": "_____",
        "x" * 5000: "x" * 100,
        "x" * 5001: "x" * 100 + "_8",
        "脳" * 5000: "脳" * 34,
    }
    model = with_outputs(list(endings), [1, 1, 2, 2, 2])
    sr.save("a.nii", sr.asarray(np.ones((1, 2, 2, 2)), affine=np.eye(4)))
    command("run", model, "a.nii", "-o", "deep/er/out")
    results = [f"deep/er/out/a_{ending}.nii" for ending in endings.values()]
    assert files_in(".") == sorted(["a.nii", model, *results])
    assert [sr.load(path).max().item() for path in results] == list(range(len(endings)))


def test_the_names_of_outputs_are_only_keys_in_an_archive(command: Command) -> None:
    names = ["/head/Conv_output_0", "../up", "größe"]
    save_samples("in", a=np.ones(2, "f"))
    command("run", with_outputs(names, [2]), "in", "-o", "out")
    assert files_in(".") == ["in/a.npy", "model.onnx", "out/a.npz"]
    assert {name: y[0] for name, y in load_archive("out/a.npz").items()} == dict(zip(names, range(3), strict=True))
    result = command("run", with_outputs(["y", "a\0b"], [2]), "in", "-o", "other", status=1)
    assert 'without control characters, got "a\\x00b"' in result.stderr
    assert files_in("other") == []
