"""The Python side of savecheck: `savecheck.safe` is a saver that holds all six guarantees."""

from savecheck import safe

__all__ = ["safe"]
