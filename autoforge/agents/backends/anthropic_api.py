"""`anthropic/MODEL`."""

from dataclasses import replace

import anthropic
from anthropic.types import RawMessageDeltaEvent, RawMessageStreamEvent, TextBlockParam

from autoforge.agents.backends.base import Transcript
from autoforge.agents.backends.hosted import Hosted, end_by_error, end_by_status
from autoforge.errors import UsageError
from autoforge.journal import Request, Usage


class Anthropic(Hosted):
    provider, key_variable = "anthropic", "ANTHROPIC_API_KEY"

    def __init__(self, model: str) -> None:
        super().__init__(model)
        try:
            self.client = anthropic.Anthropic()
        except anthropic.AnthropicError as error:
            raise UsageError(f"{self.name} can't find its credentials: {error}") from None
        if not self.client.credentials:
            self.require_key(self.client.api_key or self.client.auth_token)

    def complete(self, request: Request, max_tokens: int, transcript: Transcript) -> None:
        system: TextBlockParam = {"type": "text", "text": request.system, "cache_control": {"type": "ephemeral"}}
        try:
            with self.client.with_options(**self.client_options(request)).messages.create(
                model=self.model,
                max_tokens=max_tokens,
                system=[system] if request.system else anthropic.omit,
                messages=[{"role": "user", "content": request.prompt}],
                stream=True,
            ) as stream:
                transcript.billable = True
                for event in stream:
                    if transcript.stop.is_set():
                        return
                    _take(event, transcript)
        except anthropic.APIStatusError as error:
            end_by_status(transcript, error.status_code, error.response.headers, error.api_message or error.message)
        except (anthropic.AnthropicError, ValueError) as error:  # an event that is no JSON raises the second
            end_by_error(transcript, error)


def _take(event: RawMessageStreamEvent, transcript: Transcript) -> None:
    if event.type == "message_start":
        usage = event.message.usage
        read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        transcript.usage = Usage(usage.input_tokens + read + written, 0, read, written, estimated=True)
    elif event.type == "content_block_delta" and event.delta.type == "text_delta":
        transcript.text += event.delta.text
    elif event.type == "content_block_delta" and event.delta.type == "thinking_delta":
        transcript.reasoning += event.delta.thinking
    elif event.type == "message_delta" and event.delta.stop_reason:
        _take_last(event, transcript)


def _take_last(event: RawMessageDeltaEvent, transcript: Transcript) -> None:
    """Its counts are totals. Those of the input are optional here, having come with the first event."""
    usage, last = transcript.usage or Usage(), event.usage
    if last.input_tokens:
        read, written = (
            last.cache_read_input_tokens or usage.cache_read,
            last.cache_creation_input_tokens or usage.cache_write,
        )
        usage = Usage(last.input_tokens + read + written, 0, read, written)
    transcript.usage = replace(usage, output=last.output_tokens, estimated=False)
    if event.delta.stop_reason == "refusal":
        transcript.end("refused", event.delta.stop_details.explanation if event.delta.stop_details else None)
    elif event.delta.stop_reason in ("max_tokens", "model_context_window_exceeded"):
        transcript.end("truncated")
    else:
        transcript.end("complete")
