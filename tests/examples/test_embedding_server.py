"""The example's server, on loopback, against ONNX Runtime on each sentence alone."""

import http.client
import json
import runpy
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from tokenizers import Tokenizer

import serrate as sr

uvicorn = pytest.importorskip("uvicorn")
pytest.importorskip("fastapi")

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/embedding_server.py"


@pytest.fixture
def post(minilm):
    tokenizer = Tokenizer.from_file(str(minilm / "tokenizer.json"))
    app = runpy.run_path(str(EXAMPLE))["make_app"](sr.Model(minilm / "onnx/model.onnx"), tokenizer)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()

        def send(text):
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
            connection.request("POST", "/embed", json.dumps({"text": text}), {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                answer = response.status, json.load(response)
            connection.close()
            return answer

        yield send
        server.should_exit = True
        thread.join()


def test_each_client_gets_its_own_embedding_and_a_text_that_is_too_long_fails_alone(post, minilm):
    texts = [f"Saturn has {'very ' * count}wide rings." for count in [0, 5, 1, 600, 2, 9, 3, 4]]
    with ThreadPoolExecutor(len(texts)) as clients:
        answers = list(clients.map(post, texts))
    texts.pop(3)
    status, body = answers.pop(3)
    assert status == 422 and "607 tokens" in body["detail"]
    session = onnxruntime.InferenceSession(minilm / "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(str(minilm / "tokenizer.json"))
    tokenizer.no_padding()
    for text, (status, body) in zip(texts, answers, strict=True):
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        vector = session.run(None, inputs)[0][0].mean(axis=0)
        assert status == 200
        np.testing.assert_allclose(body["embedding"], vector / np.linalg.norm(vector), atol=1e-5)
