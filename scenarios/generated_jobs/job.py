"""A generated training job: job.py FOLDER SEED sound|flawed"""

import sys
from pathlib import Path

from blueprint import pair
from training import Training

sys.exit(Training(pair(int(sys.argv[2]))[sys.argv[3] == "flawed"], Path(sys.argv[1])).run())
