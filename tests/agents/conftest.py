import pytest

from autoforge.agents import model, team
from autoforge.agents.backends import mailbox, open_backend
from autoforge.api import searching, session
from tests.agents.provider import KEY, Provider
from tests.agents.stand_ins import Machine, Scripted


@pytest.fixture(autouse=True)
def _hurried(monkeypatch):
    monkeypatch.setattr(mailbox, "SETTLE_SECONDS", 0.01)
    monkeypatch.setattr(model, "FIRST_REST_SECONDS", 0.01)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """In an empty folder, with a stand-in for the harness."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "Harness", machine := Machine())
    monkeypatch.setattr(searching, "open_roster", machine)
    return machine


@pytest.fixture
def hire(monkeypatch):
    """Makes a scripted model, which `llm` then takes by its name."""
    hired = {}
    monkeypatch.setattr(team, "open_backend", lambda written: hired.get(written) or open_backend(written))

    def hire(script, name="scripted/one"):
        hired[name] = Scripted(script, name)
        return hired[name]

    return hire


@pytest.fixture
def point_sdks_at(monkeypatch):
    def point(url):
        monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
        for vendor, path in {"ANTHROPIC": "", "OPENAI": "/v1"}.items():
            monkeypatch.setenv(f"{vendor}_BASE_URL", url + path)
            monkeypatch.setenv(f"{vendor}_API_KEY", KEY)
        monkeypatch.setenv("no_proxy", "127.0.0.1")

    return point


@pytest.fixture
def provider(point_sdks_at):
    with Provider() as provider:
        point_sdks_at(provider.url)
        yield provider
