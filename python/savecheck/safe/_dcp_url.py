"""Commits a checkpoint of `torch.distributed.checkpoint` to a bucket, as `_dcp_folder` does in a
folder that exists. Each rank writes locally and uploads, and the put of `.metadata` commits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from . import _dcp_folder, _staging, _stamp
from ._errors import CheckpointError
from ._key import Key
from ._manifest import Entry
from ._parallel import run_all
from ._seal import entries_of, sizes_in
from ._stamp import DCP_METADATA
from ._team import Team
from ._transfer import abort_uploads, download, upload
from ._url import as_path, fetch, local_folder
from ._verify import Damage, verify_stamped


class Draft(NamedTuple):
    """The empty local folder `data`, which this rank writes into, for the checkpoint `folder`."""

    folder: Key
    staged: Path
    data: Path

    def commit(self, team: Team) -> None:
        prefix = team.lead(self._prefix)
        shares = team.each(lambda: self._upload(prefix))
        team.lead(lambda: self._publish([Entry(*it) for share in shares for it in share], prefix))

    def _is_alone(self) -> bool:
        stagings = _dcp_folder.stagings(as_path(self.folder))
        return all(name.startswith(self.staged.name) for name in stagings)

    def _prefix(self) -> str:
        """Empty where the names of torch's own layout are free."""
        if self._is_alone() and not any(it.endswith(DCP_METADATA) for it in self.folder.names()):
            self._remove_stock_data()
            return ""
        return f"{_dcp_folder.subfolder_of(self.staged).name}/"

    def _upload(self, prefix: str) -> list[Entry]:
        sizes = {name: size for name, size in sizes_in(self.data).items() if name != DCP_METADATA}
        entries = entries_of(self.data, sizes, synced=False)
        sends = (partial(upload, self.folder / (prefix + it), self.data / it) for it in sizes)
        run_all(sends, threaded=True)
        return entries

    def _publish(self, entries: list[Entry], prefix: str) -> None:
        metadata = _dcp_folder.take_metadata(self.data, str(self.folder))
        is_alone = self._is_alone()
        _staging.confirm_whole(self.staged)
        (self.folder / DCP_METADATA).write_bytes(_dcp_folder.stamped(metadata, entries, prefix))
        if prefix and is_alone:
            with suppress(OSError):
                self._remove_stock_data()

    def _remove_stock_data(self) -> None:
        abort_uploads(self.folder, _dcp_folder.STOCK_DATA.fullmatch)
        _dcp_folder.remove_stock_data(as_path(self.folder))


@contextmanager
def drafting(folder: Key, team: Team, *, overwrite: bool) -> Iterator[Draft]:
    with ExitStack() as stack:

        def prepare() -> Path:
            if not overwrite and DCP_METADATA in folder.names():
                raise CheckpointError(
                    f"{folder} holds a checkpoint, and the writer has overwrite=False"
                )
            return stack.enter_context(_dcp_folder.staging_in(as_path(folder)))

        yield Draft(folder, team.lead(prepare), stack.enter_context(local_folder()))


def verify_share(folder: Key, team: Team) -> list[Damage] | None:
    with local_folder() as local:
        if not download(folder / DCP_METADATA, local / DCP_METADATA):
            return [Damage(DCP_METADATA, "missing")]
        with suppress(ValueError):  # The check of the copy says what is wrong with the stamp.
            if stamp := _stamp.read(local / DCP_METADATA):
                fetch(folder, team.share({it.name: it.size for it in stamp.others}), local)
        return verify_stamped(local / DCP_METADATA, team)
