"""Models through the command line, with the real harness. The replies are fixtures."""

import asyncio
import json
import os
import sys
import time

import pytest
from mcp import Client, StdioServerParameters

from tests.agents.provider import KEY, Provider, Stream
from tests.agents.stand_ins import answer, key
from tests.project import KERNEL, ROOT

UNMASKED = KERNEL.replace("* factor, at < N)", "* factor)")
MEND = """Change: masked the store
<<<<<<< SEARCH
    tl.store(out + at, tl.load(x + at, at < N).to(tl.float32) * factor)
=======
    tl.store(out + at, tl.load(x + at, at < N).to(tl.float32) * factor, at < N)
>>>>>>> REPLACE
"""


@pytest.fixture
def seedless(project):
    project.edit("task.yaml", "seeds: [kernel.py]", "")
    return project


def test_a_kernel_is_written_repaired_shown_and_replayed(seedless):
    project, proposing = seedless, ["propose", ".", "--llm", "mailbox/box", "--count", 1]
    with project.start(*proposing, "--price", "3,15", "--json") as process:
        for role, text in {"draft": answer(UNMASKED), "repair": MEND}.items():
            while not (prompts := list(project.folder.glob(f"box/*-{role}-*.prompt.md"))):
                assert process.poll() is None
                time.sleep(0.1)
            project.write(str(prompts[0]).replace(".prompt.", ".reply."), text)
        proposal = json.loads(process.communicate(timeout=300)[0])
    assert (process.returncode, proposal["queued"], proposal["models"][0]["calls"]) == (0, [key(KERNEL)], 2)
    shown = project.run("show", ".", "--kernel", key(KERNEL)[:6]).stdout
    for words in (key(UNMASKED), "mailbox/box, repair", "masked the store", "$0.0", "+    tl.store", "was rejected"):
        assert words in shown
    replayed = project.run("optimize", ".", "--llm", "replay/box", "--store", "other.db")
    assert (replayed.returncode, "This is a replay" in replayed.stdout) == (0, True), replayed.stderr
    assert f"{key(KERNEL)}.py" in replayed.stdout


def test_a_models_kernel_is_not_trusted_and_sees_no_key(seedless):
    peeking = (
        "import triton\n\nraise ValueError(dict(triton.knobs.os.environ).get('OPENAI_API_KEY', 'no key'))\nrun = 0\n"
    )
    with Provider() as provider:
        provider.script = [Stream(answer(text)) for text in (f"import os\n{KERNEL}", peeking, KERNEL)]
        environ = {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": KEY, "AUTOFORGE_LOG": "judge.log"}
        done = seedless.run("propose", ".", "--llm", "openai/m", "--count", 1, environ=environ)
    assert (done.returncode, "3 calls, 4,000 tokens in and 200 out, cost unknown" in done.stdout) == (0, True)
    reasons = [kernel["reason"] for kernel in seedless.json("show", ".")["kernels"]]
    assert ("may not import os" in reasons[0], "ValueError: no key" in reasons[1], reasons[2]) == (True, True, None)
    assert not any(KEY.encode() in path.read_bytes() for path in seedless.folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["propose", "."], "name a model with --llm"),
        (["optimize", ".", "--llm", "antropic/m"], "Did you mean 'anthropic'"),
        (["optimize", ".", "--llm", "mailbox"], "Write mailbox/DIR"),
        (["optimize", ".", "--llm", "mailbox/task.yaml"], "can't be written"),
        (["optimize", ".", "--llm", "replay/."], "nothing to replay"),
        (["optimize", ".", "--llm", "command/no-such-agent"], "no program here"),
        (["optimize", ".", "--llm", "command/cat", "--max-cost", "1"], "price of command/cat is unknown"),
        (["optimize", ".", "--llm", "command/cat", "--price", "3"], "such as 3,15"),
        (["optimize", "lora_linear"], "--llm"),
        (["propose", ".", "--llm", "command/cat", "--count", "0"], "at least 1"),
        (["show", ".", "--kernel", "abc"], "no kernel 'abc'"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(project, arguments, words):
    done = project.run(*arguments)
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr
    assert not project.store.exists()


def test_an_mcp_client_drives_the_server(seedless):
    environ = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]), "CUDA_VISIBLE_DEVICES": ""}
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "autoforge", "mcp"], cwd=seedless.folder, env=environ
    )

    async def drive():
        async with Client(server) as client:

            async def call(tool, fails=False, **arguments):
                result = await client.call_tool(tool, arguments)
                assert result.is_error == fails, result.content
                return result.content[0].text if fails or tool == "task" else result.structured_content

            tools = {tool.name for tool in (await client.list_tools()).tools}
            assert tools == {"tasks", "task", "archive", "kernel", "profile", "check", "submit"}
            assert "def scale(x, factor)" in await call("task", task=".")
            assert "Did you mean 'rms_norm'" in await call("task", fails=True, task="rms_nrom")
            checked = await call("check", task=".", source=f"import os\n{KERNEL}")
            assert (checked["status"], checked["stage"], seedless.store.exists()) == ("rejected", "static", False)
            submitted = await call("submit", task=".", source=KERNEL, change="a first kernel")
            assert (submitted["kernel"], submitted["queued"]) == (key(KERNEL), True)
            assert "has already" in await call("submit", fails=True, task="scale", source=KERNEL)
            assert "scale" in [task["name"] for task in (await call("tasks"))["tasks"]]
            assert "has not been run" in await call("profile", fails=True, task="scale", kernel=key(KERNEL))

            assert seedless.json("optimize", ".")["results"][0]["kernel"] == key(KERNEL)
            assert (await call("archive", task="scale"))["cells"][0]["kernel"] == key(KERNEL)
            assert (await call("kernel", task="scale", kernel=key(KERNEL)))["steps"][0]["change"] == "a first kernel"
            profile = await call("profile", task="scale", kernel=key(KERNEL))
            assert (profile["timed"], profile["workloads"][0]["launches"][0]["launch"]["name"]) == (False, "scale")

    asyncio.run(drive())
