"""The tensors that a definition's workloads keep in safetensors files."""

from pathlib import Path

import safetensors
import torch

from autoforge.errors import UsageError, suggest
from autoforge.importing.definition import Recorded


def load(recorded: Recorded, workloads: Path) -> torch.Tensor | None:
    """None if its file has not been downloaded."""
    path = _find(Path(recorded.path.replace("\\", "/")), workloads)
    if path is None:
        return None
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            return None
    try:
        with safetensors.safe_open(path, "pt") as tensors:
            if recorded.tensor_key not in (keys := tensors.keys()):
                raise UsageError(f"{path} has no tensor '{recorded.tensor_key}'. {suggest(recorded.tensor_key, keys)}")
            tensor: torch.Tensor = tensors.get_tensor(recorded.tensor_key).clone()
    except safetensors.SafetensorError as error:
        raise UsageError(f"{path} is not a safetensors file: {error}.") from None
    return tensor


def _find(written: Path, workloads: Path) -> Path | None:
    """Paths start at the data set's root, which is some folder above the workloads, or at the project's."""
    places = (root / written for root in (*workloads.absolute().parents, Path.cwd()))
    return next((place for place in places if place.is_file()), None)
