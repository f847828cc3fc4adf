"""A process that replays recordings once the program has ended, where a fault harms nobody.

A launch can be tuned only if its replay gives the program's own result. And since `torch.empty` often returns a
buffer that still holds the right answer, each output that the launch doesn't read is filled with NaN.

    python -m autoforge.harness.recording.rehearsal TARGET FOLDER...

Each folder gets a file `verdict`, which is empty if all is well. It is written first, so a crash leaves one too.
"""

import sys
from pathlib import Path

import torch

from autoforge.harness.functions import first_lines
from autoforge.harness.recording import replay
from autoforge.harness.recording.machine import stand_in_for_gpu
from autoforge.harness.triton_private.pins import pinned
from autoforge.recordings import Recorded, Span

_NAN = 0xFF  # in every byte, of every floating-point dtype


def rehearse(folder: Path) -> None:
    verdict = folder / "verdict"
    verdict.write_text("its replay crashed or hung")
    before, after = (replay.read(folder, moment, "cuda") for moment in ("before", "after"))
    try:
        wrong = replay.difference(folder, _replayed(folder, before), after)
    except Exception as error:
        verdict.write_text(f"its replay raised {type(error).__name__}: {first_lines(error)}")
        raise
    verdict.write_text(f"its replay gives another result: {wrong}" if wrong else "")
    for span in () if wrong else Recorded.read(folder).spans:
        if span.stop > span.start and replay.values(before, span).is_floating_point():
            before = _poisoned(folder, span, before, after)
    before.cpu().numpy().tofile(draft := folder / "draft")
    draft.replace(folder / "before")


def _poisoned(folder: Path, span: Span, before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    """With NaN wherever in the span the launch writes without reading, or else as it was."""
    trial = before.clone()
    trial.view(torch.uint8)[span.start : span.stop] = _NAN
    width = replay.values(before, span).element_size()
    count = len(replay.values(before, span)) * width
    result = _replayed(folder, trial).view(torch.uint8)[span.start :][:count].view(-1, width)
    written = (result != _NAN).any(1, keepdim=True)
    if not written.any():
        return before
    trial = before.clone()
    trial.view(torch.uint8)[span.start :][:count].view(-1, width).masked_fill_(written, _NAN)
    return before if replay.difference(folder, _replayed(folder, trial), after) else trial


def _replayed(folder: Path, before: torch.Tensor) -> torch.Tensor:
    with pinned(Recorded.read(folder).chosen):
        replay.launch(folder, memory := before.clone())
    torch.cuda.synchronize()
    return memory


if __name__ == "__main__":
    stand_in_for_gpu(sys.argv[1] or None)
    for name in sys.argv[2:]:
        rehearse(Path(name))
