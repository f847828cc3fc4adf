import json
from pathlib import Path

import pytest

import autoforge
from autoforge.api.history import read_seeds
from autoforge.errors import UsageError
from autoforge.kernel import Kernel
from autoforge.task.load import load_task
from tests.project import KERNEL
from tests.tuning.timed import A100, H100, launches_of, store_winners

LIBRARY = """\
import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": size}, num_warps=2) for size in (512, 1024)], key=["N"])
@triton.jit
def times(x, out, factor, N, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < N).to(tl.float32) * factor, at < N)


def scale(x, factor=1.5):
    out = torch.empty_like(x)
    times[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, factor, len(x))
    return out
"""
CALLS = """
import torch
for n, dtype in [(64, torch.half), (3000, torch.half), (100_001, torch.half), (64, torch.float32)]:
    x = torch.ones(n, dtype=dtype, device="cuda")
    assert scale(x, factor=2.0).eq(2).all()
"""


@pytest.fixture
def library(project):
    project.write("vendor/__init__.py", "")
    project.write("vendor/ops.py", LIBRARY)
    project.edit("task.yaml", "seeds: [kernel.py]", "seeds: ['vendor.ops:scale']")
    return project


def export(project, environment, configs, folder="tuned"):
    task = load_task(project.task)
    (kernel,) = read_seeds(task)
    store = project.folder / f"{environment.gpu.target}.db"
    store_winners(store, task, environment, [(kernel, config) for config in configs])
    done = autoforge.export_kernels(task.path, name=folder, out=project.folder, format="configs", store=store)
    return Path(done.path, "configs.json")


def test_an_autotune_list_is_lifted_and_widened(library):
    outcome = library.json("tune", "task.yaml", "--budget", "5m")
    assert outcome["results"][0]["kernel_name"] == "vendor.ops:scale"
    assert outcome["exhausted"]
    assert outcome["candidates"]["rejected"] == 0
    assert outcome["candidates"]["passed"] == 1 + 2 + 4 * 3  # as it is, the two probes, and 4 tiles by 3 warps


def test_a_key_that_no_launch_takes_is_refused(library):
    library.write("keys.py", "from vendor.ops import scale as run\n\nSPACE = {'times.BLOK': [256, 512]}\n")
    assert "Did you mean 'times.BLOCK'?" in library.json("tune", "task.yaml", "keys.py", status=1)["reason"]


def test_a_function_in_no_module_is_a_mistake(project):
    assert "vendr.ops is neither installed" in project.json("tune", "task.yaml", "vendr.ops:scale", status=2)["error"]


def test_editing_a_named_function_voids_its_results(library):
    kernel = Kernel.read(library.folder / "vendor" / "ops.py:scale", origin="user", trusted=True)
    assert (kernel.function, kernel.was_edited()) == ("ops:scale", False)
    library.edit("vendor/ops.py", "512, 1024", "256, 1024")
    assert kernel.was_edited()


def test_exported_configs_reach_an_installed_function_within_its_domain(library):
    library.edit("task.yaml", "{N: 4096}", "{N: [16, 4096]}")
    export(library, H100, [{"times.BLOCK": 256, "times.num_warps": 1}, {"times.BLOCK": 2048, "times.num_warps": None}])
    code = "import tuned\ntuned.apply()\nfrom vendor.ops import scale" + CALLS
    assert launches_of(library, code) == ["times 256 1", "times 2048 2", "times 512 2", "times 512 2"]
    assert launches_of(library, code, "sm80") == ["times 512 2"] * 4


def test_a_kernel_files_run_is_wrapped_and_its_valid_is_heeded(project):
    project.write("kernel.py", KERNEL + "\n\ndef valid(config, dims):\n    return dims['N'] > 100\n")
    export(project, H100, [{"BLOCK": 2048}])
    code = "import kernel, tuned\nscale = tuned.wrap('scale', kernel.run)" + CALLS
    assert [launch.split()[1] for launch in launches_of(project, code)] == ["1024", "2048", "1024", "1024"]


def test_a_domain_with_relations_is_served_only_at_its_workloads(project):
    project.edit("task.yaml", "{N: 4096}\n", "{N: 64}\nwhere: ['N % 8 == 0']\n")
    export(project, H100, [{"BLOCK": 2048}])
    code = "import kernel, tuned\nscale = tuned.wrap('scale', kernel.run)" + CALLS
    assert [launch.split()[1] for launch in launches_of(project, code)] == ["2048", "1024", "1024", "1024"]


def test_each_card_adds_to_the_file_in_any_order_until_the_kernel_changes(project):
    for folder, cards in {"one": (H100, A100), "other": (A100, H100)}.items():
        for card in cards:
            export(project, card, [{"BLOCK": 2048}], folder)
    text = (project.folder / "one" / "configs.json").read_text()
    assert text == (project.folder / "other" / "configs.json").read_text()
    assert len(json.loads(text)["cards"]) == 2
    project.edit("kernel.py", "3000", "4096")
    assert len(json.loads(export(project, H100, [{"BLOCK": 4096}], "one").read_text())["cards"]) == 1


@pytest.mark.parametrize("name", ["__init__.py", "configs.json"])
def test_an_export_leaves_other_files_alone(project, name):
    theirs = project.write(f"tuned/{name}", "{}")
    with pytest.raises(UsageError, match="tuned"):
        export(project, H100, [{"BLOCK": 2048}])
    assert theirs.read_text() == "{}"


def test_the_command_asks_whose_configs_and_needs_timings(project):
    words = ["export", "task.yaml", "--format", "configs", "--name", "tuned", "--out", "."]
    assert "no timed winner" in project.json(*words, status=1)["reason"]
    project.write("other.py", KERNEL + "# another\n")
    project.edit("task.yaml", "{N: 4096}\nseeds: [kernel.py]", "{N: [16, 4096]}\nseeds: [kernel.py, other.py]")
    task = load_task(project.task)
    store_winners(project.store, task, H100, [(kernel, {"BLOCK": 2048}) for kernel in read_seeds(task)])
    assert "Give --kernel" in project.json(*words, status=2)["error"]
    words[1] = "scale"  # its name in the store
    (row,) = project.json(*words, "--kernel", "other.py")["results"]
    assert (row["workload"], row["kernel_name"], row["config"]) == ({"N": 4096}, "other.py", {"BLOCK": 2048})


def test_show_compares_cards_and_keeps_each_ones_winner(project):
    task = load_task(project.task)
    for card, tile in ((H100, 2048), (A100, 1024)):
        store_winners(project.store, task, card, [(*read_seeds(task), {"BLOCK": tile})])
    cards = project.json("show", "task.yaml")["cards"]
    assert {card["device"]: card["results"][0]["config"]["BLOCK"] for card in cards} == {
        "NVIDIA H100": 2048,
        "NVIDIA A100": 1024,
    }
    assert "10.0 us  BLOCK=2048" in project.run("show", "task.yaml").stdout
