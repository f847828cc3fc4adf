from autoforge.api.summaries import result_of
from autoforge.jobs import TrialJob
from autoforge.records import Interface, Verdict
from autoforge.search.safety import left_alone
from tests.search.world import SMALL, World, run

SIZES = [32, 64, 128, 256, 512]


def tried(world, key):
    return [job.config[key] for job in world.jobs if isinstance(job, TrialJob) and job.config[key] is not None]


def test_a_key_that_the_launcher_relies_on_is_left_alone_after_its_probe():
    space = {"k.FIXED": SIZES, "k.FREE": SIZES, "k.num_warps": [2, 4, 8]}
    interface = Interface(space, dict.fromkeys(space), own={"k.FIXED": 128, "k.FREE": 128, "k.num_warps": 4})

    def cost(config, _):
        if (config["k.FIXED"] or 128) < 128:
            return Verdict("rejected", "timing", "some values were never written")
        return 10 + abs((config["k.FREE"] or 128) - 256) / 100 - (config["k.FIXED"] == 512)

    standings = run(world := World(1000, interface, cost), [])
    assert set(tried(world, "k.FIXED")) == {32, 512}
    config = standings.winner(SMALL).variant.config
    assert (config["k.FIXED"], config["k.FREE"]) == (None, 256)
    (note,) = left_alone(standings.archive)
    assert note.startswith("k.FIXED is left alone")
    assert "With 32, some values were never written" in note


def test_a_probe_that_passed_never_wins_with_a_key_that_proved_unsafe():
    interface = Interface({"k.FIXED": SIZES}, {"k.FIXED": None}, own={"k.FIXED": 128})

    def cost(config, _):
        return {32: Verdict("rejected", "timing", "off"), 512: 5}.get(config["k.FIXED"], 10)

    assert run(World(1000, interface, cost), []).winner(SMALL).variant.config == {"k.FIXED": None}


def test_a_gain_is_measured_from_the_best_of_every_autotune_list():
    space = {"a.TILE": SIZES, "b.TILE": SIZES}
    listed = tuple({key: size} for key in space for size in (64, 128))

    def cost(config, _):
        return sum(10 + abs((tile or 64) - 256) / 64 for tile in config.values())

    standings = run(World(1000, Interface(space, dict.fromkeys(space), listed=listed), cost), [], beside_default=True)
    result = result_of(standings, SMALL, standings.winner(SMALL))
    assert (result.config, result.us, result.default_us) == (dict.fromkeys(space, 256), 20, 24)


def test_what_the_user_has_is_kept_when_nothing_beats_it_beyond_the_noise():
    interface = Interface({"k.TILE": SIZES}, {"k.TILE": None}, listed=({"k.TILE": 64}, {"k.TILE": 128}))

    def cost(config, _):
        return {128: 10, 256: 9.97}.get(config["k.TILE"], 12)

    standings = run(World(1000, interface, cost), [], beside_default=True)
    result = result_of(standings, SMALL, standings.winner(SMALL))
    assert (result.config, result.is_default) == ({"k.TILE": 128}, True)
