"""A chat API on loopback, in a process of its own. It answers with the prompt in capitals, and logs each request."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Server(ThreadingHTTPServer):
    request_queue_size = 256


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # One packet for each answer.

    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]["content"]
        if "busy" in prompt and prompt not in self.server.refused:
            self.server.refused.add(prompt)
            self.answer(429, {"error": {"message": "slow down"}})
        elif "forbidden" in prompt:
            self.answer(400, {"error": {"message": "not allowed"}})
        else:
            with open(sys.argv[1] if sys.argv[1:] else os.devnull, "a") as log:
                log.write(json.dumps(prompt) + "\n")
            time.sleep(0.02)
            choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": prompt.upper()}}
            self.answer(200, {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]})

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def mock_api(log):
    """Gives the variables that point OpenAI's client at it."""
    Path(log).touch()
    with subprocess.Popen([sys.executable, __file__, str(log)], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield dict(pair.split("=") for pair in server.stdout.readline().split())
        finally:
            server.kill()


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    server.refused = set()
    print(f"OPENAI_BASE_URL=http://127.0.0.1:{server.server_port}/v1 OPENAI_API_KEY=mock", flush=True)
    server.serve_forever()
