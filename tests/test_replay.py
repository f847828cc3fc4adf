from tests.project import ROOT


def test_both_kernels_of_the_readmes_recording_pass_when_it_is_replayed(project):
    recording = f"replay/{ROOT / 'examples' / 'rms_norm_replay'}"
    outcome = project.json("propose", "rms_norm", "--no-seeds", "--llm", recording, "--timeout", "90")
    assert (len(outcome["queued"]), outcome["candidates"]["passed"]) == (2, 2)
    assert [(use["calls"], "replay" in use["note"]) for use in outcome["models"]] == [(2, True)]
