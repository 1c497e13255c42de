"""A fake MLflow tracking server on loopback, which answers every request with 401 Unauthorized."""

import base64
import contextlib
import http.server
import threading


@contextlib.contextmanager
def refusing_server():
    """Yields its port, and the credentials that it is sent. Its answer quotes them, as a careless proxy might."""
    logins = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode())
            self.send_response(401)
            self.end_headers()
            self.wfile.write(f"No such login: {logins[-1]}".encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port, logins
        finally:
            server.shutdown()
