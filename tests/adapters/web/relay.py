"""A bad network between a browser and a server, both on loopback."""

import socket
import threading
import time
from contextlib import suppress


class Relay:
    def __init__(self, port):
        self.delay = 0  # seconds, each way
        self.is_down = False  # new connections are closed at once
        self._port = port
        self._marker = None
        self._stay_down = False
        self.lost = 0  # replies
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/"

    def lose_reply_to(self, marker, *, stay_down=False):
        """The next request that holds these bytes reaches the server, and the connection is cut as its reply ends."""
        self._marker, self._stay_down = marker, stay_down

    def cut(self):
        self.is_down = True
        for each in self._sockets:
            hang_up(each)

    def _accept(self):
        with suppress(OSError):
            while True:
                browser, _ = self._listener.accept()
                self._sockets.append(browser)
                if self.is_down:
                    hang_up(browser)
                else:
                    threading.Thread(target=self._join, args=[browser], daemon=True).start()

    def _join(self, browser):
        try:
            server = socket.create_connection(("127.0.0.1", self._port))
        except OSError:
            return hang_up(browser)
        self._sockets.append(server)
        doomed = threading.Event()

        def upward(data):
            if self._marker and self._marker in data:
                self._marker = None
                doomed.set()
            server.sendall(data)

        def downward(data):
            if not doomed.is_set():
                browser.sendall(data)
            elif b'"result"' in data or b" 204 " in data:
                self.lost += 1
                if self._stay_down:
                    self.cut()
                hang_up(server)

        threading.Thread(target=self._pump, args=[server, downward, browser], daemon=True).start()
        self._pump(browser, upward, server)

    def _pump(self, source, send, other):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                time.sleep(self.delay)
                send(data)
        hang_up(other)

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        for each in self._listener, *self._sockets:
            hang_up(each)
            each.close()


def hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
