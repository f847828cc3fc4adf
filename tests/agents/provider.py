"""A loopback server that speaks Anthropic's messages and OpenAI's chat completions, with their faults."""

import contextlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-test-0123456789abcdef"
CACHED, FRESH, OUTPUT = 700, 300, 50  # the tokens of every reply


@dataclass(frozen=True)
class Stream:
    text: str = "OK"
    ending: str = "complete"  # or truncated or refused, or a fault: cut, error, garbage or silence


@dataclass(frozen=True)
class Status:
    status: int
    message: str = "no"
    code: str | None = None
    param: str | None = None


SILENCE = object()  # not even headers


class Provider(ThreadingHTTPServer):
    """Probes get `probe`. Other requests get the `script` in order, and then `otherwise`, which is given the body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.closing = f"http://127.0.0.1:{self.server_port}", threading.Event()
        self.probe, self.script, self.otherwise = Stream(), [], lambda body: Stream()
        self.bodies, self.paths = [], set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def step_for(self, body):
        if body["messages"][-1]["content"] == "Reply with: OK":
            return self.probe
        self.bodies.append(body)
        return self.script.pop(0) if self.script else self.otherwise(body)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        self.close_connection = True
        self.server.paths.add(self.path)
        step = self.server.step_for(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        if KEY not in f"{self.headers['x-api-key']} {self.headers['authorization']}":
            step = Status(401, f"Incorrect API key: {self.headers['x-api-key'] or self.headers['authorization']}")
        with contextlib.suppress(ConnectionError):
            if step is SILENCE:
                self.server.closing.wait(60)
            elif isinstance(step, Status):
                self._refuse(step)
            else:
                self._stream(step)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()

    def _refuse(self, step):
        error = {"type": "error", "error": {"message": step.message, "code": step.code, "param": step.param}}
        body = json.dumps(error).encode()
        self._begin(step.status, {"content-type": "application/json", "content-length": len(body), "retry-after-ms": 1})
        self.wfile.write(body)

    def _stream(self, step):
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        opening, closing = (_messages if self.path == "/v1/messages" else _completions)(step)
        faults = {
            "error": ['event: error\ndata: {"type": "error", "error": {"message": "Overloaded"}}\n\n'],
            "garbage": ["event: content_block_delta\ndata: {not json\n\n"],
            "cut": [],
            "silence": [],
        }
        for event in opening + faults.get(step.ending, closing):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event.encode()), event.encode()))
        if step.ending == "silence":
            self.server.closing.wait(60)
        elif step.ending != "cut":
            self.wfile.write(b"0\r\n\r\n")


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _messages(step):
    def event(kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

    usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED, "output_tokens": 1}
    reason = {"truncated": "max_tokens", "refused": "refusal"}.get(step.ending, "end_turn")
    opening = [
        event("message_start", message={"id": "m", "role": "assistant", "content": [], "usage": usage}),
        event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *(event("content_block_delta", index=0, delta={"type": "text_delta", "text": t}) for t in _halves(step.text)),
    ]
    last = event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": OUTPUT})
    return opening, [event("content_block_stop", index=0), last, event("message_stop")]


def _completions(step):
    def chunk(*choices, **fields):
        return f"data: {json.dumps({'id': 'c', 'object': 'chat.completion.chunk', 'choices': choices, **fields})}\n\n"

    usage = {"prompt_tokens": CACHED + FRESH, "completion_tokens": OUTPUT}
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED}
    part = "refusal" if step.ending == "refused" else "content"
    last = chunk({"index": 0, "delta": {}, "finish_reason": "length" if step.ending == "truncated" else "stop"})
    opening = [chunk({"index": 0, "delta": {part: text}}) for text in _halves(step.text)]
    return opening, [last, chunk(usage=usage), "data: [DONE]\n\n"]
