"""A web server on loopback that serves a folder, counts what it sends, and can misbehave."""

import contextlib
import http.server
import pathlib
import threading
import time
import urllib.parse


class Server(http.server.ThreadingHTTPServer):
    """Serves the files under `root`.

    Attributes:
        requests: The path of each request.
        sent: The bytes of all answers.
        intercept: Is given each request first, and returns whether it has answered it.
        spoil: Is given a path and the bytes to send, and returns those to send in their place.
    """

    request_queue_size = 256

    def __init__(self, root, delay=0):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.delay = pathlib.Path(root), delay
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.sizes, self.takes_ranges = [], [], True
        self.intercept, self.spoil = lambda request: False, lambda path, body: body

    @property
    def sent(self):
        return sum(self.sizes)

    def forget(self):
        self.requests.clear()
        self.sizes.clear()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        time.sleep(server.delay)
        if server.intercept(self):
            return
        path = server.root / urllib.parse.unquote(self.path.partition("?")[0]).lstrip("/")
        if not path.is_file():
            return self.send_error(404)
        asked, size = server.takes_ranges and self.headers["Range"], path.stat().st_size
        first, last = (asked or "bytes=0-")[6:].split("-")
        start, stop = int(first), min(size, int(last or size) + 1)
        if asked and start >= size:
            return self.send_error(416)
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.send_header("Content-Length", stop - start)
        self.end_headers()
        if self.command == "GET":
            with open(path, "rb") as file:
                file.seek(start)
                body = server.spoil(self.path, file.read(stop - start))
            self.close_connection = len(body) != stop - start
            server.sizes.append(len(body))
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass
