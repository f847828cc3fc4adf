"""The ways to reach a model. Each turns a request into a transcript, and knows nothing of kernels."""

from autoforge.agents.backends.base import Backend
from autoforge.agents.backends.command import Command
from autoforge.agents.backends.mailbox import Mailbox, Replay
from autoforge.errors import UsageError, suggest

_FORMS = {"anthropic": "MODEL", "openai": "MODEL", "command": "COMMAND", "mailbox": "DIR", "replay": "DIR"}


def open_backend(written: str) -> Backend:
    """From what follows `--llm`. Nothing is sent yet."""
    kind, _, target = (part.strip() for part in written.partition("/"))
    if kind not in _FORMS:
        raise UsageError(f"--llm takes BACKEND/MODEL, and '{kind}' is no back end. {suggest(kind, _FORMS)}")
    if not target:
        raise UsageError(f"--llm {kind} lacks its {_FORMS[kind].lower()}. Write {kind}/{_FORMS[kind]}.")
    if kind == "anthropic":  # each SDK takes a second to import
        from autoforge.agents.backends.anthropic_api import Anthropic

        return Anthropic(target)
    if kind == "openai":
        from autoforge.agents.backends.openai_api import OpenAI

        return OpenAI(target)
    return Command(target) if kind == "command" else Mailbox(target) if kind == "mailbox" else Replay(target)
