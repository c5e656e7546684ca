"""Text as one array of tokens, made once and memory-mapped from the cache."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..corpus import sealed_folder
from ..storage import digest, writing
from .text import PIECE, Piece, Text


class Bytes:
    """Tokenises text as its UTF-8 bytes. A newline ends a document."""

    size = 256
    mark = "bytes"  # tells tokenizers apart in keys

    def encode(self, pieces: Sequence[Piece]) -> np.ndarray:
        """The tokens of these pieces, one after the other."""
        text = "".join(f"{text}\n" if ends else text for text, ends in pieces)
        return np.frombuffer(text.encode(errors="replace"), np.uint8)

    def bytes_in(self, tokens: np.ndarray) -> int:
        """How many bytes of text these tokens stand for."""
        return len(tokens)


class Named:
    """A Hugging Face tokenizer. Its end-of-text token ends a document, and counts as one byte."""

    def __init__(self, name: str) -> None:
        try:
            from transformers import AutoTokenizer

            self.tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except ImportError as error:
            raise ValueError(f"{name} needs transformers: pip install transformers") from error
        except Exception as error:
            raise ValueError(f"can't get the tokenizer {name}: {error}") from error
        if self.tokenizer.eos_token:
            self.end = [self.tokenizer.eos_token_id]
        else:
            self.end = self._numbers(["\n"])[0]
        self.size = len(self.tokenizer)
        self.mark = digest(json.dumps(self.tokenizer.get_vocab(), sort_keys=True))

    def _numbers(self, texts: list[str]) -> list[list[int]]:
        return self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]

    def encode(self, pieces: Sequence[Piece]) -> np.ndarray:
        """The tokens of these pieces, one after the other."""
        encoded = self._numbers([text for text, _ in pieces])
        tokens = []
        for numbers, (_, ends) in zip(encoded, pieces, strict=True):
            tokens += numbers
            if ends:
                tokens += self.end
        return np.array(tokens, np.int64)

    def bytes_in(self, tokens: np.ndarray) -> int:
        """How many bytes of text these tokens stand for."""
        text = self.tokenizer.decode(tokens.tolist(), skip_special_tokens=True)
        return len(text.encode()) + int((tokens == self.tokenizer.eos_token_id).sum())


Tokenizer = Bytes | Named


@cache
def find_tokenizer(name: str) -> Tokenizer:
    """The tokenizer for "bytes", or for a Hugging Face name or folder."""
    return Bytes() if name == "bytes" else Named(name)


def tokenised(text: Text, tokenizer: Tokenizer, most: int, key: str) -> np.ndarray:
    """The first `most` tokens, or with 0 all. Nothing beyond them is read."""
    dtype = np.min_scalar_type(tokenizer.size - 1)

    def write(folder: Path) -> None:
        count = 0
        with writing(folder / "tokens"), (folder / "tokens").open("wb") as file:
            for pieces in _groups(text.pieces()):
                tokens = tokenizer.encode(pieces)
                if most:
                    tokens = tokens[: most - count]
                file.write(tokens.astype(dtype).tobytes())
                count += len(tokens)
                if most and count == most:
                    break
        if not count:
            raise ValueError(f"{text.path or text.on_the_hub} holds no text")

    return np.memmap(sealed_folder(f"text-{key}", text.name, write) / "tokens", dtype, "r")


def _groups(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """A tokenizer is quick only on many texts at once."""
    group = []
    characters = 0
    for piece in pieces:
        group.append(piece)
        characters += len(piece[0])
        if characters >= PIECE:
            yield group
            group = []
            characters = 0
    if group:
        yield group
