"""`torch.distributed.checkpoint`, with a `save`, an `async_save` and a `load` that are safe.

    from savecheck.safe import dcp  # in place of: import torch.distributed.checkpoint as dcp

Every other name is torch's own.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Union

import torch.distributed.checkpoint

from . import _dcp_folder, _dcp_url
from ._background import BackgroundSave, wait_for
from ._board import board, board_team
from ._disk import patiently
from ._errors import CheckpointError
from ._stamp import DCP_METADATA
from ._team import Team, torch_team
from ._url import key_of, location
from ._verify import Damage, verify_stamped

_stock: Any = torch.distributed.checkpoint
# Each further attempt means that a rival has replaced the checkpoint meanwhile.
_ATTEMPTS = 100
_SECONDS_TO_ANSWER = 1800.0
_Draft = Union[_dcp_folder.Draft, _dcp_url.Draft]


def __getattr__(name: str) -> Any:
    return getattr(_stock, name)


def save(state_dict: dict[str, Any], **options: Any) -> Any:
    """Returns once the checkpoint is on the disk. Until then, its path holds what it did before."""
    with _saving(options) as (draft, staged):
        metadata = _stock.save(state_dict, **staged)
        draft.commit(_team(options))
    return metadata


def async_save(state_dict: dict[str, Any], **options: Any) -> Any:
    """As `save`. A failure that no one takes from the future is raised by the next call here, or
    else the process exits with status 1."""
    with ExitStack() as stack:
        draft, staged = stack.enter_context(_saving(options))
        response = _stock.async_save(state_dict, **staged)
        written = getattr(response, "upload_completion", response)
        joined = _off_the_group(_team(options), draft.staged.name)

        def finish(cleanup: ExitStack) -> Any:
            with cleanup, joined as team:
                team.each(lambda: written.result() and None)
                draft.commit(team)
            return written.result()

        upload = _Upload(partial(finish, stack.pop_all()))
    return upload if written is response else replace(response, upload_completion=upload)


def load(state_dict: dict[str, Any], **options: Any) -> None:
    """Verifies the checkpoint first, a share on each rank."""
    _wait()
    reader = options.get("storage_reader")
    where = options.get("checkpoint_id") or getattr(reader, "path", None)
    if where is None:
        raise ValueError("load needs a checkpoint_id, or a FileSystemReader")
    folder, team = location(where), _team(options)
    for _ in range(_ATTEMPTS):
        before = team.lead(lambda: _version(folder))
        try:
            if before is not None:
                _verify(folder, team)
            _stock.load(state_dict, **options)
        except (CheckpointError, _stock.CheckpointException):
            if team.lead(lambda: _version(folder)) == before:
                raise
        else:
            if team.lead(lambda: _version(folder)) == before:
                return
    raise CheckpointError(f"{folder} is replaced faster than it loads")


def _version(folder: Path) -> int | None:
    try:
        return hash(patiently((folder / DCP_METADATA).read_bytes))
    except FileNotFoundError:
        return None


def _verify(folder: Path, team: Team) -> None:
    """A checkpoint from before the adapter has no stamp, and passes."""
    if len(set(team.each(lambda: folder.name))) > 1:
        raise CheckpointError(f"the ranks were told to load different checkpoints, here {folder}")

    def verify_share() -> list[Damage]:
        key = key_of(folder)
        found = (
            _dcp_url.verify_share(key, team) if key else verify_stamped(folder / DCP_METADATA, team)
        )
        return found or []

    shares = team.each(verify_share)
    if damage := dict.fromkeys(str(damage) for share in shares for damage in share):
        raise CheckpointError(f"{folder} is damaged: {'; '.join(damage)}")


def _team(options: dict[str, Any]) -> Team:
    return Team() if options.get("no_dist") else torch_team(options.get("process_group"))


def _off_the_group(team: Team, name: str) -> AbstractContextManager[Team]:
    """The same ranks, for a thread: training goes on meanwhile, and uses their process group."""
    if team.count == 1:
        return nullcontext(team)
    return board_team(board(name, team.count), "commit", team.rank, team.count, _SECONDS_TO_ANSWER)


@contextmanager
def _saving(options: dict[str, Any]) -> Iterator[tuple[_Draft, dict[str, Any]]]:
    """Gives a hidden folder, and the options with which torch writes into it."""
    _wait()
    writer = options.get("storage_writer")
    if writer is not None and type(writer).finish is not _stock.FileSystemWriter.finish:
        raise TypeError(f"a safe save takes a FileSystemWriter, not a {type(writer).__name__}")
    if not options.get("use_collectives", True):
        raise ValueError("a safe save needs its collectives, so use_collectives cannot be False")
    where = options.get("checkpoint_id") or getattr(writer, "path", None)
    if where is None:
        raise ValueError("save needs a checkpoint_id, or a FileSystemWriter")
    folder, key, team = location(where), key_of(where), _team(options)
    writer = writer or _stock.FileSystemWriter(str(folder))
    drafting: AbstractContextManager[_Draft] = (
        _dcp_url.drafting(key, team, overwrite=writer.overwrite)
        if key
        else _dcp_folder.drafting(folder, team, overwrite=writer.overwrite)
    )
    with drafting as draft:
        writer.reset(draft.data)
        try:
            yield draft, {**options, "checkpoint_id": None, "storage_writer": writer}
        finally:
            writer.reset(str(key) if key else folder)


def _wait() -> None:
    """Two saves at once would interleave their collectives."""
    wait_for(lambda place: place is _Upload)


class _Upload(Future[Any]):
    """It is done when the checkpoint has been committed."""

    def __init__(self, commit: Callable[[], Any]) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()

        def finish() -> None:
            try:
                metadata = commit()
            except BaseException as failure:
                self.set_exception(failure)
                raise
            self.set_result(metadata)

        self._save = BackgroundSave("a distributed checkpoint", _Upload, finish)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        failure = super().exception(timeout)
        # A callback runs on the save's own thread, and what it raises is only logged.
        if failure and not isinstance(threading.current_thread(), BackgroundSave):
            self._save.claim_failure()
        return failure

    def result(self, timeout: float | None = None) -> Any:
        self.exception(timeout)
        return super().result()
