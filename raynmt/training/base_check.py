"""A run with LoRA keeps its frozen base in no checkpoint, so it must notice if `train.init_from` changes."""

from raynmt.config.schema import Config
from raynmt.errors import InputError
from raynmt.storage.location import hash_file
from raynmt.training.run_folder import RunFolder


def checked_base_digest(run: RunFolder, config: Config) -> str | None:
    """A hash of the weights in `train.init_from`, or None without LoRA. Refuse any other than a resumed run's own."""
    if not (config.lora.rank and config.train.init_from):
        return None
    from raynmt.model_io.model_folder import ModelFolder  # This imports torch.

    base = ModelFolder.open(config.train.init_from)
    digest = "+".join(hash_file(base.folder / name) for name in base.weight_file_names)
    if run.exists() and run.has_results() and run.origin().base_digest != digest:
        raise InputError(
            f"The weights in {base.folder} have changed since {run.folder} began, and its adapter fits only those that "
            "it began with. Restore them, or choose a new --out."
        )
    return digest
