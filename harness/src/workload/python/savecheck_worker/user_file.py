"""The user's file, for a spawned child to import where the file's own name cannot serve."""

import sys
from pathlib import Path

__file__ = sys.argv[0]
exec(compile(Path(__file__).read_bytes(), __file__, "exec", dont_inherit=True), globals())
