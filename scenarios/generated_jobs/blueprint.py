"""What a generated job does, and the flaws that can be planted in it."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass, replace

STEPS = 6
FOLDERS = ("staged folder", "marked folder")
NUMBERED = ("numbered", "pointer", *FOLDERS)
#: These keep each step's answer, and have no state beside that.
BATCHES = ("rows", "outputs")


@dataclass(frozen=True)
class Blueprint:
    layout: str
    #: "step", "epoch", "clock" or "signal".
    when: str
    every: int
    #: What SIGTERM does: "nothing", "stops" or "saves".
    handler: str
    #: How many numbered checkpoints stay, or 0 for all.
    keeps: int
    ranks: int
    weights: int
    prints: bool
    #: "", "reopened", "open" or "cut back".
    log: str
    cache_files: int
    #: "", "each save" or "at the end".
    export: str
    has_configuration: bool
    #: The bytes in each row of the log, each file of the cache or an export, and the configuration.
    padding: int
    skips_if_finished: bool
    #: With `{}` for the step.
    name: str
    temp: str
    subfolder: str
    result: str
    flaw: str = ""


@dataclass(frozen=True)
class Flaw:
    cause: str
    fits: Callable[[Blueprint], bool]


def _is_periodic(job: Blueprint) -> bool:
    return job.when != "signal"


def _passes_ten(job: Blueprint) -> bool:
    return job.layout in ("numbered", *FOLDERS) and job.when == "step" and ":0" not in job.name


def _has_state(job: Blueprint) -> bool:
    return job.layout not in BATCHES


FLAWS = {
    "in place": Flaw("overwritten-in-place", lambda it: it.layout == "file" and _is_periodic(it)),
    "final name": Flaw(
        "visible-before-complete",
        lambda it: it.layout in ("numbered", "staged folder", "outputs") and _is_periodic(it),
    ),
    "marker first": Flaw("visible-before-complete", lambda it: it.layout == "marked folder"),
    "deletes first": Flaw(
        "deleted-before-saving",
        lambda it: it.layout in ("file", "numbered", *FOLDERS) and it.when in ("step", "epoch"),
    ),
    "pointer first": Flaw("pointer-before-data", lambda it: it.layout == "pointer"),
    "two commits": Flaw(
        "not-committed-together", lambda it: it.layout in ("file", "database") and _is_periodic(it)
    ),
    "chooses as text": Flaw(
        "wrong-checkpoint-chosen", lambda it: _passes_ten(it) and it.keeps != 1
    ),
    "prunes as text": Flaw("pruned-wrong-checkpoint", lambda it: _passes_ten(it) and it.keeps > 0),
    "chooses unsorted": Flaw(
        "ordered-by-listing",
        lambda it: it.layout in ("numbered", *FOLDERS) and it.keeps != 1 and it.when == "step",
    ),
    "never loads": Flaw("never-resumes", lambda _: True),
    "drops what it loads": Flaw("never-resumes", _has_state),
    "fails once loaded": Flaw("never-resumes", _has_state),
    "reseeds": Flaw("incomplete-state", lambda it: _has_state(it) and _is_periodic(it)),
    "counts from its start": Flaw(
        "incomplete-state", lambda it: it.layout in ("file", "database") and it.when == "step"
    ),
    "lock file": Flaw("blocked-by-litter", lambda _: True),
    "trusts a cut row": Flaw("partial-append", lambda it: it.layout == "rows"),
    "saves in its handler": Flaw(
        "saved-mid-step", lambda it: it.handler == "saves" and it.layout == "file"
    ),
    "handler overwrites": Flaw(
        "overwritten-in-place",
        lambda it: it.handler == "saves" and it.layout == "file" and _is_periodic(it),
    ),
    "exports when stopped": Flaw(
        "published-on-interrupt",
        lambda it: it.handler != "nothing" and it.skips_if_finished and _has_state(it),
    ),
}


def _sound(rng: random.Random) -> Blueprint:
    layout = rng.choice(["file", "file", *NUMBERED, "database", *BATCHES])
    is_batch = layout in BATCHES
    when = rng.choice(["step"] * 4 + ["epoch"] * 2 + ["clock", "signal"])
    when = "step" if is_batch else when
    handler = rng.choice(["nothing", "stops", "stops" if is_batch else "saves"])
    result = rng.choice(["final", "model_v2.pt", "resnet18.pt", "out/weights.bin"])
    return Blueprint(
        layout=layout,
        when=when,
        every=1 if is_batch else 3 if when == "epoch" else rng.choice([1, 2, 2, 2]),
        handler="saves" if when == "signal" else handler,
        keeps=rng.choice([0, 1, 2, 2]),
        ranks=rng.choice([1, 2]) if layout in FOLDERS else 1,
        weights=rng.choice([4, 600]),
        prints=rng.random() < 0.75,
        log=rng.choice(["", "", "reopened", "open", "cut back"]),
        cache_files=rng.choice([0, 0, 1, 3]),
        export=rng.choice(["", "", "each save", "at the end"]),
        has_configuration=rng.random() < 0.5,
        padding=rng.choice([10, 10_000]),
        skips_if_finished=rng.random() < 0.5,
        name=rng.choice(["ckpt_{}", "checkpoint-{}", "step{:06}", "v2.epoch=1-step={}"]),
        temp=rng.choice(["{name}.tmp", ".{name}.{pid}", "tmp{random}", "staging"]),
        subfolder=rng.choice(["", "", "runs/exp1"]),
        result={"rows": "answers.jsonl", "outputs": "answers"}.get(layout, result),
    )


def pair(seed: int) -> tuple[Blueprint, Blueprint]:
    """A sound job, and its twin with one flaw. Each flaw is as likely as any other."""
    rng = random.Random(seed)
    name = list(FLAWS)[seed % len(FLAWS)]
    while not FLAWS[name].fits(sound := _sound(rng)):
        pass
    return sound, replace(sound, flaw=name)
