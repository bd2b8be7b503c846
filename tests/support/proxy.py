"""A relay in front of one of the tests' own servers.

It can count bytes, answer 503, break off or go away.
"""

import itertools
import math
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

BUSY = (
    b"HTTP/1.1 503 Slow Down\r\nConnection: close\r\nContent-Length: 36\r\n\r\n"
    b"<Error><Code>SlowDown</Code></Error>"
)
METHODS = (b"GET ", b"PUT ", b"POST ", b"HEAD ", b"DELETE ")


class Proxy:
    def __init__(self, url):
        self._target = urlsplit(url).hostname, urlsplit(url).port
        self._listener = socket.create_server((self._target[0], 0))
        self._requests = itertools.count(1)
        self.url = "http://{}:{}".format(*self._listener.getsockname())
        self.away, self.refuses_every, self.refused, self.downloaded = False, 0, 0, 0
        self.breaks_at = math.inf  # Once, when so many bytes have been downloaded.

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._target)
                for ends in ((client, server, True), (server, client, False)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, target, is_request):
        with suppress(OSError):
            while (chunk := source.recv(1 << 20)) and not self.away:
                if (
                    is_request
                    and chunk.startswith(METHODS)
                    and self.refuses_every
                    and next(self._requests) % self.refuses_every == 0
                ):
                    self.refused += 1
                    source.sendall(BUSY)
                    break
                self.downloaded += len(chunk) * (not is_request)
                if not is_request and self.downloaded > self.breaks_at:
                    self.breaks_at = math.inf
                    target.sendall(chunk[: len(chunk) // 2])
                    break
                target.sendall(chunk)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()
