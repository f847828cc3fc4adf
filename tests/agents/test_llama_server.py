"""Both SDKs against a real server. It runs when AUTOFORGE_TEST_GGUF names a small chat model, such as
SmolLM2-135M-Instruct, and `llama-server` is on the path. Such a model can't write a kernel."""

import os
import socket
import subprocess
import time
import urllib.request

import pytest

from autoforge.agents.backends import open_backend
from autoforge.agents.backends.base import Transcript
from autoforge.journal import Brief, Request
from tests.agents.provider import KEY
from tests.agents.stand_ins import notebook, propose

MODEL = os.environ.get("AUTOFORGE_TEST_GGUF")
pytestmark = [
    pytest.mark.skipif(not MODEL, reason="AUTOFORGE_TEST_GGUF is not set"),
    pytest.mark.parametrize("llm", ["anthropic/local", "openai/local"]),
    pytest.mark.xdist_group("llama"),
]


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --offline --no-ui --ctx-size 2048 --parallel 1 --threads 1 --api-key {KEY}"
    with subprocess.Popen(["llama-server", "--model", MODEL, *flags.split()]) as server:
        try:
            while not is_up(f"http://127.0.0.1:{port}"):
                assert server.poll() is None
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def is_up(url):
    try:
        urllib.request.urlopen(f"{url}/health", timeout=5).close()
    except OSError:
        return False
    return True


@pytest.fixture(autouse=True)
def _local(url, point_sdks_at):
    point_sdks_at(url)


def call(llm, prompt, max_tokens):
    request = Request("1", llm, Brief("draft"), "You are brief.", prompt)
    open_backend(llm).complete(request, max_tokens, transcript := Transcript())
    return transcript


def test_a_reply_is_counted_and_cut_at_its_limit(llm):
    transcript = call(llm, "Write a long story about a dragon.", 5)
    assert (transcript.ending, transcript.usage.output, transcript.usage.estimated) == ("truncated", 5, False)
    assert transcript.text
    assert transcript.usage.input > 10


def test_a_prompt_past_the_context_is_overlong(llm):
    assert call(llm, "one two three " * 2000, 5).ending == "overlong"


def test_a_wrong_key_is_denied(llm, monkeypatch):
    monkeypatch.setenv(f"{llm.partition('/')[0].upper()}_API_KEY", "sk-wrong")
    assert call(llm, "Hello.", 5).ending == "denied"


def test_prompts_shrink_until_they_fit_and_the_reply_is_read(llm, machine, monkeypatch):
    monkeypatch.setattr("autoforge.agents.switchboard.REPLY_TOKENS", (48, 48, 48))  # or it rambles for minutes
    proposal = propose(llm, budget=400, max_calls=1)
    exchanges = [each for each in notebook().exchanges.values() if each.brief.role == "draft"]
    assert [each.is_void for each in exchanges] == [True, True, False]
    assert (proposal.models[0].calls, bool(exchanges[-1].attempt.problem or exchanges[-1].kernel)) == (1, True)
