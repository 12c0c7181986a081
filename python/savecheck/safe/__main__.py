"""`python -m savecheck.safe verify FOLDER`"""

from __future__ import annotations

import argparse
import io
import sys
from pathlib import Path

from . import _layout, _staging, _trainer_folder
from ._disk import names_in
from ._lookup import is_dir, is_file
from ._verify import Damage, damage_in, printable, verify_if_described

_INTACT, _DAMAGED, _UNCHECKED = 0, 1, 2


def _report(path: Path, damage: list[Damage] | None) -> int:
    if damage is None:
        print(f"{printable(str(path))}: not checked, since it has no manifest")
        return _UNCHECKED
    print(f"{printable(str(path))}: {'damaged' if damage else 'intact'}")
    for file in damage:
        print(f"  {file}")
    return _DAMAGED if damage else _INTACT


def _check(path: Path) -> int:
    # A store's checkpoint always has a manifest, so there a missing one is damage.
    check = damage_in if _layout.slot_of(path.name) else verify_if_described
    return _report(path, check(path))


def _check_all(path: Path) -> list[int]:
    """One checkpoint, or those of a store or a run."""
    if (damage := verify_if_described(path)) is not None:
        return [_report(path, damage)]
    inside = []
    if is_dir(path):
        names = names_in(path)
        stored = [slot.name for slot in _layout.committed(names)] or _staging.without_markers(path)
        inside = [path / name for name in stored] or _trainer_folder.newest_first(path)
        inside = inside or [path / name for name in names if name.endswith(".ckpt")]
    return [_check(each) for each in inside or [path]]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m savecheck.safe")
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "verify",
        help="check a checkpoint against its manifest",
        description="Exits 0 if all is intact, 1 if a file is damaged, 2 if it could not check.",
    )
    command.add_argument("folder", type=Path, help="one checkpoint, or a folder of them")
    folder: Path = parser.parse_args().folder
    # A console of Windows, or a pipe there, cannot show every name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if not (is_dir(folder) or is_file(folder)):
            command.error(f"{printable(str(folder))} is not a folder or a file")
        results = _check_all(folder)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return _UNCHECKED
    return _DAMAGED if _DAMAGED in results else max(results)


if __name__ == "__main__":
    sys.exit(main())
