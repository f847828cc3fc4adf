import pytest

from autoforge.harness.sizes import GPU, INTERPRETER, Sampler
from autoforge.task.load import bundled_tasks, load_task


def sampler_of(task, limits=GPU, seed=0):
    return Sampler(task, task.region(), limits, seed)


@pytest.mark.parametrize("limits", [GPU, INTERPRETER])
@pytest.mark.parametrize("name", bundled_tasks())
def test_sizes_are_in_the_domain_and_follow_the_seed(name, limits):
    task = load_task(name)
    first, again, other = (
        [*s.small(), *s.medium(), *s.long(), *s.shapes([])] for s in (sampler_of(task, limits, n) for n in (1, 1, 2))
    )
    assert [task.outside(size) for size in first] == [None] * len(first)
    assert first == again != other


@pytest.mark.parametrize("seed", range(5))
def test_bounds_tiles_scalars_and_ranks_are_all_drawn(seed):
    sizes = sampler_of(load_task("rms_norm"), seed=seed).shapes([2048])
    assert {size.dims["N"] for size in sizes} >= {1, 2047, 2049, 1031, 65536}
    assert {size.dims["M"] for size in sizes} >= {0, 1, 65537}
    assert len({size.scalars["eps"] for size in sizes}) == 3
    assert {size.leading_rank for size in sizes} == {0, 1, 2, 3}


@pytest.mark.parametrize("limits", [GPU, INTERPRETER])
def test_every_seed_shows_each_rank_with_no_extent_of_one(limits):
    task = load_task("rms_norm")
    for seed in range(100):
        shapes = [task.specs(size)["x"].shape for size in sampler_of(task, limits, seed).shapes([1024])]
        assert {len(shape) for shape in shapes if min(shape) > 1} >= {3, 4}, seed


def test_every_seed_shows_each_layout_with_no_extent_of_one(project):
    project.edit("task.yaml", "{shape: [N],", "{shape: [M, N], strides: [contiguous, [1, M], [2*N, 1]],")
    task = load_task(project.edit("task.yaml", "{N: 4096}", "{N: 4096, M: [64, 128]}"))
    for seed in range(100):
        sizes = sampler_of(task, INTERPRETER, seed).shapes([1024])
        assert {size.layout for size in sizes if min(size.dims.values()) > 1} >= {1, 2}, seed


@pytest.mark.parametrize("seed", range(10))
def test_the_interpreter_sees_several_groups_of_several_heads(seed):
    sizes = sampler_of(load_task("attention"), INTERPRETER, seed).shapes([64])
    assert any(size.dims["Hq"] > size.dims["Hkv"] > 1 for size in sizes)
    assert {size.scalars["causal"] for size in sizes} == {True, False}


def test_offsets_pass_int32_only_where_the_domain_allows(project):
    task = load_task("rms_norm")
    sampler = sampler_of(task)
    assert 1 << 31 < task.specs(sampler.past_int32(sampler.medium()[0], 10 << 30))["x"].elements < 1.1 * (1 << 31)
    assert sampler.past_int32(sampler.medium()[0], 1 << 30) is None
    bounded = sampler_of(load_task(project.task))
    assert bounded.past_int32(bounded.medium()[0], 10 << 30) is None


def test_pinned_sizes_are_shrunk_for_the_interpreter_the_last_dim_least(project):
    project.edit("task.yaml", "dims:\n  N: {min: 1, max: 100000}\n", "")
    project.edit("task.yaml", "[N]", "[M, N]")
    task = load_task(project.edit("task.yaml", "{N: 4096}", "{M: 4096, N: 4096}"))
    assert sampler_of(task, INTERPRETER).small()[0].dims == {"M": 128, "N": 1024}
    assert sampler_of(task, GPU).small()[0].dims == {"M": 4096, "N": 4096}
