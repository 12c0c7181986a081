"""Prints what `savecheck bench` can run with this interpreter."""

import importlib.util
import json
import platform
from importlib.metadata import version

packages = {
    name: version(name)
    for name in ("torch", "safetensors", "numpy")
    if importlib.util.find_spec(name)
}
gpu = None
if "torch" in packages:
    import torch

    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
print(json.dumps({"version": platform.python_version(), "packages": packages, "gpu": gpu}))
