"""`python -m savecheck.safe verify FOLDER`"""

from __future__ import annotations

import argparse
import io
import sys
from pathlib import Path

from . import _layout, _manifest
from ._disk import names_in
from ._lookup import is_dir, is_file
from ._verify import printable, verify


def _report(folder: Path) -> bool:
    damage = verify(folder)
    print(f"{printable(str(folder))}: {'damaged' if damage else 'intact'}")
    for file in damage:
        print(f"  {file}")
    return not damage


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m savecheck.safe")
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "verify",
        help="check a checkpoint against its manifest",
        description="Exits 0 if all is intact, 1 if a file is damaged, 2 if it could not check.",
    )
    command.add_argument("folder", type=Path, help="one checkpoint, or a store of them")
    folder: Path = parser.parse_args().folder
    # A console of Windows, or a pipe there, cannot show every name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if not (is_dir(folder) or is_file(folder)):
            command.error(f"{printable(str(folder))} is not a folder or a file")
        is_store = is_dir(folder) and not _manifest.is_in(folder)
        stored = _layout.committed(names_in(folder)) if is_store else []
        results = [_report(each) for each in [folder / slot.name for slot in stored] or [folder]]
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
