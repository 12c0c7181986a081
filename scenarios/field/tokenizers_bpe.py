"""The `save` of a tokenizers BPE model, which writes `vocab.json` and `merges.txt`."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from tokenizers.models import BPE


def state(version: int) -> Any:
    merges = [(f"v{version}", f"w{n}") for n in range(500)]
    tokens = sorted({token for a, b in merges for token in (a, b, a + b)})
    return Tokenizer(BPE({token: n for n, token in enumerate(tokens)}, merges)).to_str()


def save(state: Any, dir: Path) -> None:
    Tokenizer.from_str(state).model.save(str(dir))


def load(dir: Path) -> Any:
    return Tokenizer(BPE.from_file(str(dir / "vocab.json"), str(dir / "merges.txt"))).to_str()
