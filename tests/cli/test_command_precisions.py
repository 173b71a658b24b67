"""`--precision int8` and `serrate bench --compare`."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from command_support import VOCABULARY, random_floats, random_ids, save_samples

import serrate as sr
from graphs import Graph


def tagger():
    """Gives an embedding for each text, and 40 logits for each token."""
    g = Graph()
    rows = g.Gather(random_floats(VOCABULARY, 64), g.input("ids", ["batch", "n"], "int64"))
    states = g.Tanh(g.MatMul(rows, random_floats(64, 48) / 8))
    outputs = {"embedding": g.ReduceMean(states, [1], keepdims=0), "logits": g.MatMul(states, random_floats(48, 40))}
    Path("model.onnx").write_bytes(g.file(**outputs))
    samples = {f"s{length}": random_ids(length) for length in (3, 30, 200)}
    save_samples("in", **samples)
    return "model.onnx", list(samples.values())


def table_of(text):
    """For each precision and output, the cells by their heading. Numbers end where their heading does."""
    head, *lines = text.split("\n\n")[1].splitlines()
    ends = {found.end(): found[0] for found in re.finditer(r"\S+(?: \S+)*", head)}
    table, precision = {}, None
    for line in lines:
        precision = line[:9].strip() or precision
        cells = {ends.get(found.end()): found[0] for found in re.finditer(r"\S+", line)}
        table[precision, line[head.index("output") :].split(" ")[0]] = cells
    return table


def test_compare_prints_the_true_distance_of_each_output(command):
    path, samples = tagger()
    save_samples("in", bad=[VOCABULARY])
    result = command("bench", path, "in", "--compare", "--repeat", "1", "--threads", "1", status=1)
    assert "in/bad.npy" in result.stderr and result.stdout.startswith("3 samples on 1 thread")
    assert 'Left out: float16 needs the device "cuda"' in result.stdout
    table = table_of(result.stdout)
    assert table["float32", ""]["speed-up"] == "1.00x" and float(table["int8", "embedding"]["samples/s"]) > 0

    models = [sr.Model(path, precision=precision) for precision in ("int8", "float32")]
    for name in ["embedding", "logits"]:
        pairs = [[model.run({"ids": ids[None]})[name].numpy() for model in models] for ids in samples]
        cosine = min(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs)
        same = np.concatenate([(a.argmax(-1) == b.argmax(-1)).ravel() for a, b in pairs]).mean()
        cells = table["int8", name]
        assert float(cells["least cosine"]) == pytest.approx(cosine, abs=1.2e-5)
        assert float(cells["largest error"]) == pytest.approx(max(np.abs(a - b).max() for a, b in pairs), rel=0.01)
        assert float(cells["same labels"][:-1]) == pytest.approx(100 * same, abs=0.002)


def test_compare_takes_a_scan_through_its_windows_and_steps(command):
    g = Graph()
    x = g.Transpose(g.Conv(g.input("x", [1, 1, "d", "h", "w"]), random_floats(32, 1, 1, 1, 1)), perm=[0, 2, 3, 4, 1])
    scores = g.MatMul(g.Tanh(g.Add(x, random_floats(32))), random_floats(32, 32))
    Path("model.onnx").write_bytes(g.file(scores=g.Transpose(scores, perm=[0, 4, 1, 2, 3])))
    sr.save("head.nii", sr.asarray(random_floats(1, 12, 13, 14), affine=np.eye(4)))
    flags = ["--spacing", "1.5", "--window", "6", "--argmax"]
    labels = []
    for precision in ["int8", "float32"]:
        command("run", "model.onnx", "head.nii", "-o", precision, "--precision", precision, *flags)
        labels.append(sr.load(f"{precision}/head.nii").numpy())
    a, b = labels
    dice = min(2 * ((a == k) & (b == k)).sum() / ((a == k).sum() + (b == k).sum()) for k in np.union1d(a, b))
    cells = table_of(command("bench", "model.onnx", "head.nii", "--compare", *flags).stdout)["int8", "scores"]
    assert 0.9 < (a == b).mean() < 1
    assert float(cells["same labels"][:-1]) == pytest.approx(100 * (a == b).mean(), abs=0.002)
    assert float(cells["least Dice"]) == pytest.approx(dice, abs=2e-4) and "least cosine" not in cells


def test_compare_says_what_the_device_lacks_and_what_does_not_help(command):
    g = Graph()
    Path("model.onnx").write_bytes(g.file(y=g.Log(g.input("x", ["batch", "n"]))))
    save_samples("in", a=np.array([-1, 0, 2, 3], "f"), empty=np.zeros(0, "f"))
    Path("job.yaml").write_text("compare: true\nrepeat: 1\n")
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    result = command("bench", "model.onnx", "in", "--config", "job.yaml", env=environment)
    assert "Left out: bfloat16 needs" in result.stdout and "int8 does not help this model" in result.stdout
    assert table_of(result.stdout)["int8", "y"]["largest error"] == "0"


def test_a_job_in_int8_is_another_job_than_in_float32(command):
    path, samples = tagger()
    Path("job.toml").write_text('precision = "int8"\noutputs = "embedding"\n')
    command("run", path, "in", "-o", "out", "--outputs", "embedding")
    command("run", path, "in", "-o", "out", "--config", "job.toml", "--resume")
    expected = sr.Model(path, precision="int8").run({"ids": samples[0][None]})["embedding"].numpy()[0]
    np.testing.assert_array_equal(np.load("out/s3.npy"), expected)
