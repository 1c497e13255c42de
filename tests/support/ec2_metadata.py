"""A fake of EC2's instance metadata service, on loopback. It requires IMDSv2's token, and serves spot notices."""

import contextlib
import http.server
import threading
import uuid

NOTICE = b'{"action": "terminate", "time": "2030-01-01T00:02:00Z"}'


class _Handler(http.server.BaseHTTPRequestHandler):
    def _answer(self, status, body=b""):
        self.server.statuses.append(status)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def do_PUT(self):
        if self.server.is_down:
            self._answer(503)
        elif self.path == "/latest/api/token" and self.headers["X-aws-ec2-metadata-token-ttl-seconds"]:
            self._answer(200, self.server.token.encode())
        else:
            self._answer(400)

    def do_GET(self):
        if self.headers["X-aws-ec2-metadata-token"] != self.server.token:
            self._answer(401)
        elif self.path == "/latest/meta-data/spot/instance-action" and self.server.has_notice:
            self._answer(200, NOTICE)
        else:
            self._answer(404)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def metadata_service():
    """Yields the server, with its `url` and the `statuses` that it gave. Set its `has_notice` or `is_down`."""
    with http.server.HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.token, server.statuses = f"http://127.0.0.1:{server.server_port}", uuid.uuid4().hex, []
        server.has_notice = server.is_down = False
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
