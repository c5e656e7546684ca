import functools
import http.server
import threading

import pytest


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a folder on loopback. Under /forbidden it answers 403, and under /cut half a file."""
    folder = tmp_path / "served"
    folder.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            mode, _, name = self.path[1:].rpartition("/")
            if mode == "forbidden":
                return self.send_error(403)
            if mode != "cut":
                return super().do_GET()
            content = (folder / name).read_bytes()
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2])

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(Handler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{httpd.server_port}/"
        httpd.shutdown()
