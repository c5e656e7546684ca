"""torchtext's basic_english tokenizer, and a vocabulary."""

import re
from collections import Counter
from collections.abc import Iterable

PAD = 0
UNK = 1


def basic_english(text: str) -> list[str]:
    """Split a text into lower-case words and punctuation marks."""
    text = re.sub(r"[;:]|<br />", " ", text.lower().replace('"', ""))
    return re.sub(r"(['.,()!?])", r" \1 ", text).split()


def build_vocabulary(texts: Iterable[str], size: int, min_count: int = 1) -> dict[str, int]:
    """The commonest words, numbered after PAD and UNK."""
    counts = Counter(word for text in texts for word in basic_english(text))
    frequent = (word for word in counts if counts[word] >= min_count)
    commonest = sorted(frequent, key=lambda word: (-counts[word], word))[: size - 2]
    return {word: number for number, word in enumerate(commonest, 2)}


def encode(text: str, vocabulary: dict[str, int], length: int) -> list[int]:
    """The numbers of a text's words, cut or padded to `length`."""
    # An empty text would leave attention nothing to attend to.
    numbers = [vocabulary.get(word, UNK) for word in basic_english(text)[:length]] or [UNK]
    return numbers + [PAD] * (length - len(numbers))
