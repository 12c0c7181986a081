"""`savecheck` where only the safe saver is installed.

That wheel installs this file as `savecheck.py`, and the saver under `savecheck_safe/`. So it shares
no file with the full package, and either can be removed without harm to the other. Where both are
installed, Python prefers the full package's folder to this file.
"""

import os

__path__ = [os.path.join(os.path.dirname(__file__), "savecheck_safe")]
__all__ = ["safe"]

from savecheck import safe
