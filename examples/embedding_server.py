"""Serves sentence embeddings over HTTP. The requests that arrive while the model is busy are computed together.

python examples/embedding_server.py
curl 127.0.0.1:8000/embed --json '{"text": "Saturn has rings."}'
"""

import argparse
import asyncio
import queue
from typing import Annotated

import numpy as np
import uvicorn
from fastapi import Body, FastAPI, HTTPException
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import serrate as sr

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def make_app(model: sr.Model, tokenizer: Tokenizer) -> FastAPI:
    app = FastAPI()
    tokenizer.no_padding()
    tokenizer.no_truncation()

    @app.post("/embed")
    async def embed(text: Annotated[str, Body(embed=True, max_length=10_000)]) -> dict[str, list[float]]:
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        try:
            # Waiting for room in the queue would block the event loop, so a full queue turns the client away.
            results = await asyncio.wrap_future(model.submit(inputs, timeout=0))
        except queue.Full as error:
            raise HTTPException(503, "The server is busy.", headers={"Retry-After": "1"}) from error
        except sr.ModelError as error:
            raise HTTPException(422, f"The model cannot take this text of {ids.size} tokens: {error}") from error
        vector = results["last_hidden_state"].numpy()[0].mean(axis=0)
        return {"embedding": (vector / np.linalg.norm(vector)).tolist()}

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    model = sr.Model(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    uvicorn.run(make_app(model, tokenizer), host=arguments.host, port=arguments.port)


if __name__ == "__main__":
    main()
