"""A plain client for the HTTP API, on loopback."""

import http.client
import json
from contextlib import closing
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

TOKEN = "a-token-for-the-class"
STOPPED = "KeyboardInterrupt: stopped"


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Client:
    def __init__(self, port, headers=None, source=None):
        self.port, self.headers, self.source = port, headers or {}, source
        self.url = f"http://127.0.0.1:{port}/"

    def elsewhere(self, source):
        """The same client, from another loopback address."""
        return Client(self.port, self.headers, source)

    def send(self, method, path, body=None, headers=None):
        """The connection, with its response unread."""
        source = self.source and (self.source, 0)
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60, source_address=source)
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        try:
            connection.request(method, path, body, self.headers | (headers or {}))
        except OSError:
            connection.close()
            raise
        return connection

    def request(self, *arguments, **keywords):
        return answer_on(self.send(*arguments, **keywords))

    def post(self, path, **fields):
        return self.request("POST", f"/api/{path}", fields)

    def evaluate(self, code, session=None):
        answer = self.post("eval", code=code, session=session)
        assert answer.status == 200, answer.body
        return answer.json

    def session(self):
        answer = self.request("POST", "/api/sessions")
        assert answer.status == 201, answer.body
        return answer.json["id"]

    def stream(self, code, session, **fields):
        body = {"code": code, "session": session, **fields}
        return Stream(self.send("POST", "/api/eval", body, {"Accept": "application/x-ndjson"}))

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.request("GET", "/metrics").body.decode())
        samples = [sample for family in families for sample in family.samples]
        (value,) = [sample.value for sample in samples if (sample.name, sample.labels) == (name, labels)]
        return value

    def is_up(self):
        try:
            return self.request("GET", "/healthz").status == 200
        except OSError:
            return False


def answer_on(connection):
    with closing(connection):
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())


class Stream:
    def __init__(self, connection):
        self._connection, self._response = connection, connection.getresponse()
        assert self._response.status == 200, self._response.read()
        self.output = ""

    def until(self, key):
        for line in self._response:
            event = self.event = json.loads(line)
            self.output += event.get("output", "")
            if key in event:
                return event[key]
        raise AssertionError(f"the stream ended with no {key}")

    def close(self):
        self._response.close()
        self._connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
