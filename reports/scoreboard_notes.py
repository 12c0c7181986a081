"""What the scoreboard says about a scenario, beside what is measured."""

WRAP = "Call it inside a [safe save](../docs/safe-saver.md)."
ADAPTER = "Add [the adapter](../docs/safe-adapters.md)."

ADVICE = {
    "accelerate_state": WRAP,
    "dcp_async": ADAPTER,
    "dcp_ranks": ADAPTER,
    "lightning_tmpdir_inside": ADAPTER,
    "lightning_trainer": ADAPTER,
    "numpy_save": WRAP,
    "onnx_save": WRAP,
    "orbax_force": "Use `CheckpointManager`.",
    "orbax_manager": "Keep two steps, and fall back to the older one.",
    "safe_saver": "Nothing.",
    "safetensors_file": WRAP,
    "torch_jit": WRAP,
    "torch_legacy": WRAP,
    "torch_save": WRAP,
    "transformers_sharded": WRAP,
    "transformers_single": WRAP,
}
NOTES = {
    "dcp_async": "It drops its future on purpose. `future.result()` is where an error is raised.",
    "lightning_tmpdir_inside": (
        "It loses its checkpoint to a full disk only if the disk is already full when the job"
        " starts and imports Lightning. Python then passes over `TMPDIR` for `/tmp`, and the rename"
        " becomes a copy over the old file. If the disk fills later, the checkpoint survives."
    ),
    "onnx_save": (
        "It loads wrong because an empty file is a valid protobuf message: `onnx.load` returns a"
        " model with no weights. The scenario does not call `onnx.checker`."
    ),
    "orbax_manager": (
        "It is not `recoverable` because the manager declines to save a step whose damaged folder"
        " exists."
    ),
    "safetensors_file": (
        "It survives a full disk from 0.8.0 on. 0.7.0 writes in place and loses the checkpoint,"
        " but it can save on Mountpoint for S3, which has no rename."
    ),
}
