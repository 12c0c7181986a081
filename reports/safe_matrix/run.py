"""Runs the safe savers under every family and model, and again with each precaution removed.

    cargo build --release
    python reports/safe_matrix/run.py verdicts
    python reports/safe_matrix/run.py removals

Each prints its table of reports/safe-saver.md, and exits 1 if a saver fails or a removal passes.
The verdicts need torch, safetensors and transformers.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from removals import each_removal
from savers import REPOSITORY
from verdicts import matrix


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["verdicts", "removals"])
    verdicts = parser.add_argument_group("for the verdicts")
    verdicts.add_argument("--only", default="", help="only the savers with this in their name")
    verdicts.add_argument(
        "--depth", choices=["quick", "standard", "thorough"], help="for every saver"
    )
    verdicts.add_argument("--minutes", type=float, default=1e9, help="start no cell after this")
    verdicts.add_argument("--resume", type=Path, help="a file that keeps the cells between calls")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        copy = Path(temporary, "savecheck")
        ignored = shutil.ignore_patterns(".*", "target", "__pycache__")
        shutil.copytree(REPOSITORY, copy, ignore=ignored, copy_function=shutil.copy)
        if arguments.part == "verdicts":
            done = arguments.resume or Path(temporary, "cells.json")
            passed = matrix(copy, done, arguments.minutes, arguments.only, arguments.depth)
            return 0 if passed else 1
        return 0 if each_removal(copy) else 1


if __name__ == "__main__":
    sys.exit(main())
