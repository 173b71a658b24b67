"""A model in a pickle, in a copy and in another process."""

import copy
import multiprocessing
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import serrate as sr
from graphs import Graph

X = {"x": np.ones((1, 512), "f")}


def scaling(factor):
    g = Graph()
    return g.proto(y=g.Mul(g.input("x", ["b", 512]), np.full(512, factor, "f")))


def save(factor, folder, external=False):
    folder.mkdir(exist_ok=True)
    onnx.save(scaling(factor), folder / "m.onnx", save_as_external_data=external, location="m.data")
    return folder / "m.onnx"


def factor_of(model):
    return model.run(X)["y"][0, 0].item()


class Labelled(sr.Model):
    pass


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_model_comes_back_from_every_source(tmp_path, protocol):
    data = scaling(2).SerializeToString()
    for source in [data, bytearray(data), save(2, tmp_path / "one"), save(2, tmp_path / "two", external=True)]:
        model = sr.Model(source)
        for _ in range(2):
            model = pickle.loads(pickle.dumps(model, protocol))
            assert factor_of(model) == 2


@pytest.mark.parametrize("external", [False, True])
def test_it_never_turns_into_the_file_that_has_taken_its_path(tmp_path, monkeypatch, external):
    save(2, tmp_path / "here", external)
    save(5, tmp_path / "elsewhere", external)
    monkeypatch.chdir(tmp_path / "here")
    model = sr.Model("m.onnx")
    early = pickle.dumps(model)
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert factor_of(pickle.loads(pickle.dumps(model))) == 2
    shutil.rmtree(tmp_path / "here")
    assert factor_of(pickle.loads(early)) == factor_of(pickle.loads(pickle.dumps(model))) == 2
    monkeypatch.chdir(tmp_path)
    save(3, tmp_path / "here", external)
    assert factor_of(pickle.loads(early)) == factor_of(copy.deepcopy(model)) == 2


@pytest.mark.parametrize("name", ["m.onnx", "m.data"])
@pytest.mark.parametrize("change", [lambda data: data[:-1] + b"\1", lambda data: b""])
def test_a_file_that_was_written_into_is_refused(tmp_path, name, change):
    model = sr.Model(save(2, tmp_path, external=True))
    early = pickle.dumps(model)
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(sr.ModelError, match=f'cannot pickle.*{name}" has been overwritten'):
        pickle.dumps(model)
    assert factor_of(model) == factor_of(copy.copy(model)) == factor_of(pickle.loads(early)) == 2


def test_the_options_and_the_place_in_the_sequence_go_along():
    g = Graph()
    file = g.file(y=g.RandomNormalLike(g.input("x", ["b", 512])))
    model = sr.Model(file, threads=1, strict=True, seed=3)
    factor_of(model)
    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    assert copies[0].__reduce__()[2] == model.__reduce__()[2] and model.__reduce__()[2]["threads"] == 1
    assert len({factor_of(each) for each in [model, *copies]}) == 1
    unseeded = pickle.dumps(sr.Model(file))
    assert factor_of(pickle.loads(unseeded)) != factor_of(pickle.loads(unseeded))


def test_a_subclass_keeps_its_attributes():
    model = Labelled(scaling(2).SerializeToString())
    model.label = "twice"
    for other in [pickle.loads(pickle.dumps(model)), copy.copy(model), copy.deepcopy(model)]:
        assert (type(other), other.label, factor_of(other)) == (Labelled, "twice", 2)


def test_a_spawned_process_runs_it(tmp_path):
    model = sr.Model(save(2, tmp_path, external=True), device="cpu")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(model.run, (X,))["y"][0, 0] == 2


def test_its_file_takes_no_memory(tmp_path):
    g = Graph()
    path = tmp_path / "large.onnx"
    path.write_bytes(g.file(y=g.Mul(g.input("x", [1]), np.ones(1 << 20, "f"))))
    model = sr.Model(path)
    models = [model, pickle.loads(pickle.dumps(model))]
    mappings = Path("/proc/self/smaps").read_text().split(str(path))[1:]
    assert [mapping.split("Rss:")[1].split()[0] for mapping in mappings] == ["0"] * len(models)
