"""Several stores on one root, driven at random against a list of what was saved."""

import gc
import os
import shutil
import tempfile
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from safe_support import read

from savecheck import safe

WHICH, STEPS = st.integers(0, 99), st.integers(0, 4)
LOSSES = st.none() | st.integers(0, 5)


@dataclass(eq=False)
class Saved:
    serial: int
    step: int
    loss: object
    is_intact: bool = True
    is_pinned: bool = False

    @property
    def name(self):
        return f"{self.serial:06}-step-{self.step}"

    @property
    def text(self):
        return f"save {self.serial}"


def by_loss(newest_first):
    return sorted((each for each in newest_first if each.loss is not None), key=lambda it: it.loss)


class Stores(RuleBasedStateMachine):
    """`kept` is what the root should have, newest first."""

    @initialize(keeps=st.lists(st.tuples(st.integers(1, 3), st.integers(0, 2)), min_size=2))
    def open_stores(self, keeps):
        self.root = Path(tempfile.mkdtemp())
        self.keeps = keeps[:3]
        self.stores = [safe.Store(self.root, last, keep_best=best) for last, best in self.keeps]
        self.history, self.kept, self.will_raise = [], [], False

    @property
    def needed(self):
        return [each for each in self.kept if each.is_intact]

    def teardown(self):
        if hasattr(self, "root"):
            self.nothing_needed_is_lost(0)
            shutil.rmtree(self.root)

    def store(self, which):
        """Any of them reports a background failure, once."""
        store = self.stores[which % len(self.stores)]
        if self.will_raise:
            self.will_raise = False
            with pytest.raises(ZeroDivisionError):
                store.wait()
        return store

    def present(self, which=0):
        listed = {each.folder.name for each in self.store(which).checkpoints()}
        return [each for each in self.history if each.name in listed]

    @rule(which=WHICH, step=STEPS, loss=LOSSES, in_background=st.booleans())
    def save(self, which, step, loss, in_background):
        def write(text, folder):
            time.sleep(0.005 * in_background)
            (folder / "model").write_text(text)

        store, new = self.store(which), Saved(len(self.history) + 1, step, loss)
        if in_background:
            store.save_in_background(step, new.text, write, loss=loss)
        else:
            with store.save(step, loss=loss) as folder:
                write(new.text, folder)
        self.history.insert(0, new)
        last, best = self.keeps[which % len(self.keeps)]
        self.kept.insert(0, new)
        orders = (self.needed, self.kept)  # A damaged one stays as long as if it were intact.
        stay = {each for order in orders for each in (*order[:last], *by_loss(order)[:best])}
        self.kept = [each for each in self.kept if each in stay or each.is_pinned]

    @rule(which=WHICH, how=st.sampled_from(["raises", "in background", "unclosed", "cut"]))
    def fail_to_save(self, which, how):
        store = self.store(which)
        if how == "in background":
            store.save_in_background(0, None, lambda *_: 1 / 0, loss=-1)
            self.will_raise = True
            return
        failures = (ZeroDivisionError, safe.CheckpointError)
        with pytest.raises(failures), store.save(0, loss=-1) as folder:
            file = (folder / "model").open("wb")
            file.write(b"PK\3\4" if how == "cut" else b"some")
            if how != "unclosed":
                file.close()
            if how == "raises":
                raise ZeroDivisionError
        file.close()

    @precondition(lambda self: self.needed)
    @rule(which=WHICH, how=st.sampled_from(["removed", "cut", "rewritten", "rot"]))
    def damage(self, which, how):
        self.store(which).wait()
        victim = self.needed[which % len(self.needed)]
        victim.is_intact, file = False, self.root / victim.name / "model"
        if how == "removed":
            file.unlink()
        else:
            file.write_text("" if how == "cut" else victim.text.upper())
        # Rot leaves the time as it was, so a store knows of it once a load has come across it.
        if how == "rot" and victim is next(it for it in self.kept if it.step == victim.step):
            os.utime(file, (0, 0))
            with suppress(safe.AllDamagedError):
                self.store(which).load(read, step=victim.step)

    @precondition(lambda self: self.needed)
    @rule(which=WHICH, pins=st.booleans())
    def pin(self, which, pins):
        step = self.needed[which % len(self.needed)].step
        of_step = [each for each in self.present(which) if each.step == step]
        (self.store(which).pin if pins else self.store(which).unpin)(step)
        for each in of_step[:1] if pins else of_step:
            each.is_pinned = pins

    @rule(which=WHICH, best=st.booleans())
    def load(self, which, best):
        store, order = self.store(which), by_loss(self.needed) if best else self.needed
        load = store.load_best if best else store.load
        if order:
            assert load(read) == order[0].text
        else:
            with pytest.raises(safe.CheckpointError) as raised:
                load(read)
            assert isinstance(raised.value, safe.NoCheckpointError) == (not (best or self.history))

    @rule(which=WHICH)
    def nothing_needed_is_lost(self, which):
        assert self.present(which) == self.kept
        assert [read(self.root / each.name) for each in self.needed] == [
            each.text for each in self.needed
        ]
        assert not list(self.root.glob(".savecheck*"))


@pytest.mark.parametrize("examples", [25, pytest.param(500, marks=pytest.mark.slow)])
def test_the_newest_the_best_and_the_pinned_intact_checkpoints_are_never_lost(
    examples, monkeypatch
):
    # Both take most of the time, and neither matters here.
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(gc, "collect", lambda: 0)
    limits = settings(
        max_examples=examples,
        stateful_step_count=40,
        deadline=None,
        derandomize=True,
        database=None,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", safe.DamagedCheckpointWarning)
        run_state_machine_as_test(Stores, settings=limits)
