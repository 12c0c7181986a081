"""The one line for a framework's trainer. An adapter is imported only when it is needed."""

from __future__ import annotations

from typing import TypeVar

T = TypeVar("T")


def protect(trainer: T) -> T:
    """Makes the checkpoints of a Hugging Face or Lightning `Trainer` safe, and returns it."""
    classes = type(trainer).__mro__
    packages = {each.__module__.partition(".")[0] for each in classes if each.__name__ == "Trainer"}
    if "transformers" in packages:
        from ._transformers import protect_transformers

        protect_transformers(trainer)
    elif packages & {"lightning", "pytorch_lightning"}:
        from ._lightning import protect_lightning

        protect_lightning(trainer)
    else:
        raise TypeError(
            f"protect takes a Trainer of transformers or Lightning, not a {type(trainer).__name__}"
        )
    return trainer
