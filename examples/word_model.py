"""A stand-in for a sentence encoder, made on the spot when the real one cannot be downloaded.

Each word gets a random vector, longer the rarer the word is, so sentences that share rare words end up close together.
"""

import numpy as np
import onnx
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

WIDTH = 256

GRAPH = f"""
<ir_version: 8, opset_import: ["" : 17]>
words (int64[batch, tokens] input_ids, int64[batch, tokens] attention_mask, int64[batch, tokens] token_type_ids)
    => (float[batch, tokens, {WIDTH}] last_hidden_state)
{{
    kept_ids = Mul(input_ids, attention_mask)
    words = Gather(word_vectors, kept_ids)
    types = Gather(type_vectors, token_type_ids)
    last_hidden_state = Add(words, types)
}}
"""


def build_tokenizer(sentences: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"\W+"), "removed")
    tokenizer.train_from_iterator(sentences, trainers.WordLevelTrainer(special_tokens=["[UNK]"], show_progress=False))
    # A closing token gives even an empty text something to average.
    tokenizer.post_processor = processors.TemplateProcessing(single="$A [UNK]", special_tokens=[("[UNK]", 0)])
    return tokenizer


def build_word_model(sentences: list[str]) -> tuple[Tokenizer, bytes]:
    """Returns a tokenizer for these sentences, and an ONNX model with the inputs and output of a BERT export."""
    tokenizer = build_tokenizer(sentences)
    uses = np.bincount([token for sentence in sentences for token in set(tokenizer.encode(sentence).ids)])
    rarity = np.log(len(sentences) / uses)
    random = np.random.default_rng(0)
    weights = {
        "word_vectors": random.normal(size=(len(uses), WIDTH)) * rarity[:, None],
        "type_vectors": random.normal(size=(2, WIDTH)) * 0.01,
    }
    model = onnx.parser.parse_model(GRAPH)
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    return tokenizer, bytes(model.SerializeToString())
