import pytest

from tests.seeds.running import compile_for

pytestmark = pytest.mark.xdist_group("targets")
PORTABLE = [
    "attention/flash.py",
    "attention/two_pass_backward.py",
    "fp8_attention/sage.py",
    "mla_decode/merge_tree.py",
    "mla_decode/split_kv.py",
    "paged_decode/even_shares.py",
    "paged_decode/split_kv.py",
    "varlen_attention/by_work.py",
]


@pytest.mark.parametrize("target", ["sm80", "sm100", "gfx942"])  # the ladder compiles for sm90
@pytest.mark.parametrize("seed", PORTABLE)
def test_a_portable_seed_compiles(apart, seed, target):
    assert apart(compile_for, seed, target, {"num_stages": 2} if target == "gfx942" else {})  # it has only 64 KiB


@pytest.mark.parametrize("seed", ["attention/flash.py", "attention/flash_tma.py", "attention/two_pass_backward.py"])
def test_the_widest_head_fits_a_hopper(apart, seed):
    assert apart(compile_for, seed, "sm90", {}, {"D": 256})


@pytest.mark.parametrize(
    ("seed", "config"),
    [
        ("attention/specialized.py", {}),
        ("attention/specialized.py", {"STAGES": 4, "OVERLAP": False, "LAZY": False}),
        ("fp8_attention/sage_specialized.py", {}),
        ("mla_decode/whole_pages.py", {}),
    ],
)
def test_a_gluon_seed_stays_within_its_registers(apart, seed, config):
    assert {launch.spills for launch in apart(compile_for, seed, "sm90", config)} == {0}


@pytest.mark.parametrize(
    ("seed", "dims"),
    [("mla_decode/split_kv.py", {"T": 4, "H": 128}), ("paged_decode/split_kv.py", {"Hq": 128, "Hkv": 2})],
)
def test_one_long_sequence_in_a_large_batch_needs_no_huge_workspace(apart, seed, dims):
    launches = apart(compile_for, seed, "sm90", {}, dims | {"B": 1024, "L": 131072, "REST": 0, "P": 8192})
    assert max(launch.bytes for launch in launches) < 3 << 30
