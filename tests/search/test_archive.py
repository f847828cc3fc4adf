from dataclasses import replace

from autoforge.records import Verdict
from autoforge.search.archive import Archive
from autoforge.search.standings import Standings
from tests.search.world import KERNEL, LARGE, SMALL, TASK, climb, race, trial, variant

DEFAULT, OTHER, THIRD = variant(), variant(A=2), variant(A=4)
WRONG = Verdict("rejected", "numerics", "off")


def archive_of(*records, kernel=KERNEL):
    return Archive(TASK, [kernel], [climb(DEFAULT), *records])


def holders(archive):
    return {cell.loads: holder.variant for cell, holder in archive.cells(SMALL).items()}


def test_a_cell_changes_hands_only_beyond_the_noise():
    archive = archive_of(trial(DEFAULT, 100), trial(OTHER, 99.5))
    assert holders(archive) == {"plain": DEFAULT}
    archive.add(trial(THIRD, 95))
    assert holders(archive) == {"plain": THIRD}


def test_a_slow_config_keeps_a_cell_of_its_own():
    assert holders(archive_of(trial(DEFAULT, 100), trial(OTHER, 900, loads="tma"))) == {"plain": DEFAULT, "tma": OTHER}


def test_a_config_that_fails_its_climb_gives_its_cell_back():
    assert holders(archive_of(trial(DEFAULT, 100), trial(OTHER, 50), climb(OTHER, WRONG))) == {"plain": DEFAULT}


def test_a_wrong_default_rules_the_kernel_out_and_a_failed_compile_does_not():
    assert holders(archive_of(trial(OTHER, 50), replace(trial(DEFAULT, 1, LARGE), verdict=WRONG))) == {}
    too_large = replace(trial(DEFAULT, 1, LARGE), verdict=Verdict("rejected", "compile", "too large"))
    assert holders(archive_of(trial(OTHER, 50), too_large)) == {"plain": OTHER}


def test_a_pass_with_trust_does_not_count_without_it():
    assert Archive(TASK, [KERNEL], [climb(DEFAULT, trusted=True)]).admission(KERNEL.id) is None
    assert Archive(TASK, [replace(KERNEL, trusted=True)], [climb(DEFAULT)]).admission(KERNEL.id)


def test_a_wider_domain_needs_a_new_climb():
    assert Archive(TASK, [KERNEL], [climb(DEFAULT, region={"dtype": ["bfloat16"]})]).admission(KERNEL.id) is None


def test_a_leader_is_no_winner_until_it_has_raced_and_climbed():
    standings = Standings(archive := archive_of(trial(DEFAULT, 100), trial(OTHER, 50)))
    assert standings.winner(SMALL).variant == DEFAULT
    (job,) = standings.races([SMALL], with_challengers=True)
    assert [config for _, config in job.entrants] == [DEFAULT.config, OTHER.config]
    archive.add(race((DEFAULT, 100), (OTHER, 55)))
    assert standings.winner(SMALL).variant == DEFAULT
    (job,) = standings.climbs([SMALL])
    assert (job.config, job.region) == (OTHER.config, {"dtype": ["bfloat16"]})
    archive.add(climb(OTHER, region=job.region))
    assert (standings.winner(SMALL).variant, standings.winner(SMALL).timing.us) == (OTHER, 55)
    assert standings.races([SMALL], with_challengers=True) == standings.climbs([SMALL]) == []


def test_a_tie_keeps_what_you_have():
    standings = Standings(archive_of(trial(DEFAULT, 100), trial(OTHER, 90), race((DEFAULT, 100), (OTHER, 99.5))))
    assert standings.winner(SMALL).variant == DEFAULT
    assert standings.climbs([SMALL]) == []


def test_one_climb_serves_every_workload_that_a_config_wins():
    races = [race((DEFAULT, 100), (OTHER, 50), workload=workload) for workload in (SMALL, LARGE)]
    assert len(Standings(archive_of(*races)).climbs([SMALL, LARGE])) == 1


def test_changed_rivals_call_for_a_new_race():
    standings = Standings(archive_of(trial(DEFAULT, 100), replace(race((DEFAULT, 100)), rivals_key="older")))
    assert standings.peers(SMALL) == ()
    assert len(standings.races([SMALL], with_challengers=True)) == 1
