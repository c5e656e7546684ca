"""Tiny models of the real libraries, and ways to save and to measure them."""

import json
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sewa.methods import average
from sewa.methods.core.progress import shown_by

SPECIAL = ["[UNK]", "[PAD]", "[MASK]", "[END]", "system:", "user:", "assistant:"]
WORDS = ["NA", "007", "é", "a", "b", "c"]
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TOKENS = {"vocab_size": len(SPECIAL + WORDS), "pad_token_id": 1, "eos_token_id": 3}
CHAT_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {{ turn.content }} [END] {% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


@pytest.fixture
def hf():
    import transformers

    return transformers


@pytest.fixture
def tokenizer(hf):
    import tokenizers

    vocabulary = {word: number for number, word in enumerate(SPECIAL + WORDS)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token="[PAD]",
        mask_token="[MASK]",
        eos_token="[END]",
        chat_template=CHAT_TEMPLATE,
    )


@pytest.fixture
def tiny(hf):
    """Makes a model of transformers by the name of its class."""

    def make(name, **settings):
        kind = getattr(hf, name)
        config = kind.config_class(**SIZES | TOKENS | {"max_position_embeddings": 64} | settings)
        return kind(config).eval()

    return make


@pytest.fixture
def gpt2(tiny):
    return tiny("GPT2LMHeadModel", bos_token_id=0)


@pytest.fixture
def text():
    """Makes a random text of 2 to 8 words, or of a given number."""
    rng = np.random.default_rng(0)
    return lambda words=None: " ".join(rng.choice(WORDS, words or rng.integers(2, 9)))


@pytest.fixture
def jsonl():
    """Writes rows to valid.jsonl, and returns them."""

    def write(rows):
        Path("valid.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return rows

    return write


@pytest.fixture
def shaken():
    """Saves noisy copies of a model under run/, and yields the model as each is saved."""

    def save(model, *companions, spreads=(0.05, 0.05, 0.05, 0.3)):
        trained = [p for p in model.parameters() if p.requires_grad]
        centres = [p.detach() + 0.5 * torch.randn_like(p) for p in trained]
        for step, spread in enumerate(spreads, 1):
            for parameter, centre in zip(trained, centres, strict=True):
                parameter.data = centre + spread * torch.randn_like(centre)
            for part in (model, *companions):
                part.save_pretrained(f"run/checkpoint-{step}")
            yield model

    return save


@pytest.fixture
def saved(shaken):
    """Saves a model with large random weights as a run of one checkpoint, and returns it."""
    return lambda model, *companions: list(shaken(model, *companions, spreads=[0]))[-1]


@pytest.fixture
def measured():
    """What an objective finds for the last checkpoint of run/, over both of its halves."""

    def measure(objective):
        batches = objective["held_out"] + objective["batches"]
        whole = objective | {"held_out": batches, "max_batches": len(batches)}
        return average("run", "sgd", batchnorm="last", **whole).losses["result"]

    return measure


@pytest.fixture
def said():
    """The lines that are shown to the user."""

    lines = []
    with shown_by(SimpleNamespace(say=lines.append, bar=lambda *_: nullcontext(lambda _: None))):
        yield lines
