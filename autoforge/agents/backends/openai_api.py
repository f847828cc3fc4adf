"""`openai/MODEL`, through chat completions alone, which is all that compatible servers have in common."""

import os
from typing import Any

import openai
from openai.types.chat import ChatCompletionChunk, ChatCompletionMessageParam

from autoforge.agents.backends.base import Transcript
from autoforge.agents.backends.hosted import Hosted, end_by_error, end_by_status
from autoforge.journal import Request, Usage
from autoforge.sources import digest


class OpenAI(Hosted):
    provider, key_variable = "openai", "OPENAI_API_KEY"

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.require_key(os.environ.get(self.key_variable), ", to any word for a server that asks for none")
        self.client = openai.OpenAI()
        self.is_official = self.client.base_url.host == "api.openai.com"
        # Some servers ignore the newer name, which would lift the limit. Those that refuse the older one say so.
        self._limit_name = "max_completion_tokens" if self.is_official else "max_tokens"

    def complete(self, request: Request, max_tokens: int, transcript: Transcript) -> None:
        limit_name = self._limit_name
        try:
            self._stream(request, {limit_name: max_tokens}, transcript)
        except openai.APIStatusError as error:
            if (error.param, error.code) == ("max_tokens", "unsupported_parameter") and limit_name == "max_tokens":
                self._limit_name = "max_completion_tokens"
                self.complete(request, max_tokens, transcript)
                return
            words = str(error.body.get("message") or error.message) if isinstance(error.body, dict) else error.message
            end_by_status(transcript, error.status_code, error.response.headers, words)
            if error.code == "insufficient_quota":  # it comes as a rate limit, and no wait mends it
                transcript.ending = "denied"
        except (openai.OpenAIError, ValueError) as error:  # an event that is no JSON raises the second
            end_by_error(transcript, error)

    def _stream(self, request: Request, settings: dict[str, Any], transcript: Transcript) -> None:
        messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": request.prompt}]
        if request.system:
            messages.insert(0, {"role": "system", "content": request.system})
        if self.is_official:
            settings |= {"store": False, "prompt_cache_key": digest(request.system)}
        refusal = ""
        with self.client.with_options(**self.client_options(request)).chat.completions.create(
            model=self.model, messages=messages, stream=True, stream_options={"include_usage": True}, **settings
        ) as stream:
            transcript.billable = True
            for chunk in stream:
                if transcript.stop.is_set():
                    return
                refusal += _take(chunk, transcript)
        if refusal:
            transcript.end("refused", refusal)


def _take(chunk: ChatCompletionChunk, transcript: Transcript) -> str:
    """Gives the chunk's part of a refusal."""
    if usage := chunk.usage:
        details = usage.prompt_tokens_details
        read, written = (details.cached_tokens or 0, details.cache_write_tokens or 0) if details else (0, 0)
        transcript.usage = Usage(usage.prompt_tokens or 0, usage.completion_tokens or 0, read, written)
    if not chunk.choices:
        return ""
    delta, reason = chunk.choices[0].delta, chunk.choices[0].finish_reason
    if reason:
        transcript.end("truncated" if reason == "length" else "refused" if reason == "content_filter" else "complete")
    if not delta:
        return ""
    transcript.text += delta.content or ""
    transcript.reasoning += getattr(delta, "reasoning_content", None) or ""
    return delta.refusal or ""
