"""A stand-in for Telegram's Bot API on loopback. It is not Telegram: it follows the API's documentation.

    with StandIn() as telegram:                      # give the bot telegram.url and TOKEN
        question = telegram.say("> 1+1")
        telegram.answer_to(question)["text"]

It needs only the standard library.
"""

import email
import itertools
import json
import socket
import threading
import time
from collections import defaultdict, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

SECRET = "AAH-standInSecret_0123456789abcdefghi"
TOKEN = f"4242:{SECRET}"
BOT = {"id": 4242, "is_bot": True, "first_name": "Evalbot", "username": "ThisBot"}
HANG_UP = "hang up"  # a fault: close the connection with no answer

_TEXT_FIELDS = {"text", "action", "inline_query_id"}  # the others are JSON


def user(number, **fields):
    return {"id": number, "is_bot": False, "first_name": f"User{number}", **fields}


def private_chat(number):
    return {"id": number, "type": "private"}


def group(number, **fields):
    return {"id": -number, "type": "group", "title": "A group", **fields}


def supergroup(number, **fields):
    return {"id": -(10**12) - number, "type": "supergroup", "title": "A supergroup", **fields}


def units(text):
    return len(text.encode("utf-16-le")) // 2


def entity(kind, text, part, **fields):
    """An entity over the first `part` in `text`."""
    return {"type": kind, "offset": units(text[: text.index(part)]), "length": units(part), **fields}


class ApiError(Exception):
    def __init__(self, status, description, **parameters):
        self.status = status
        self.body = {"ok": False, "error_code": status, "description": description, "parameters": parameters}


def too_many_requests(seconds):
    return ApiError(429, f"Too Many Requests: retry after {seconds}", retry_after=seconds)


class StandIn:
    def __init__(self):
        self.token = TOKEN
        self.privacy = False
        self.webhook = False
        self.admins = set()  # (chat id, user id)
        self.calls = []  # each call's parameters, with "method" and "time"
        self.shown = {}  # the bot's messages that stand now, by id: the parameters that made each
        self.pending = []  # updates that the bot has not confirmed
        self.polls = 0  # how many are open
        self.update_ids = itertools.count(1000)
        self._message_ids = itertools.count(1)
        self._answers = defaultdict(list)  # the ids of the bot's messages, by the id that they reply to
        self._faults = defaultdict(deque)
        self._topics = set()
        self._direct_chats = set()
        self._migrated = {}
        self._changed = threading.Condition()
        self._server = None
        self._port = 0

    def __enter__(self):
        self.come_up()
        return self

    def __exit__(self, *_):
        self.go_down()

    @property
    def url(self):
        return f"http://127.0.0.1:{self._port}"

    # What people do

    def push(self, **update):
        with self._changed:
            self.pending.append({"update_id": next(self.update_ids), **update})
            self._changed.notify_all()

    def say(self, text, chat=None, sender=None, **fields):
        """Deliver a message, by default from user 1 in private, and return it."""
        sender = sender or user(1)
        message = {"message_id": next(self._message_ids), "date": int(time.time()), "from": sender, "text": text}
        message |= {"chat": chat or private_chat(sender["id"]), **fields}
        if fields.get("is_topic_message"):
            self._topics.add(fields["message_thread_id"])
        if message["chat"].get("is_direct_messages"):
            self._direct_chats.add(message["chat"]["id"])
        self.push(message={name: value for name, value in message.items() if value is not None})
        return message

    def edit(self, message, text):
        self.push(edited_message={**message, "text": text, "edit_date": int(time.time())})

    def type_inline(self, text, sender=None):
        """Deliver an inline query, and return its id."""
        number = str(next(self._message_ids))
        self.push(inline_query={"id": number, "from": sender or user(1), "query": text, "offset": ""})
        return number

    def migrate(self, old, new, *, announce=True, **fields):
        self._migrated[old["id"]] = new["id"]
        if announce:
            self.say(None, new, migrate_from_chat_id=old["id"], **fields)
            self.say(None, old, migrate_to_chat_id=new["id"], **fields)

    # What goes wrong

    def fail(self, method, *faults):
        """Meet the next calls of a method with these: each an ApiError, HANG_UP, or (status, a proxy's page)."""
        with self._changed:
            self._faults[method].extend(faults)
            self._changed.notify_all()

    def revoke_token(self):
        with self._changed:
            self.token = "4242:another"
            self._changed.notify_all()

    def go_down(self):
        """Refuse connections, and cut those that are open."""
        with self._changed:
            server, self._server = self._server, None
            self._changed.notify_all()
        if server:
            server.cut()

    def come_up(self):
        self._server = _Server(self, self._port)
        self._port = self._server.server_address[1]

    # What the bot did

    def wait(self, condition, seconds=30):
        with self._changed:
            value = self._changed.wait_for(condition, seconds)
        assert value, f"still false after {seconds} s; the last calls were {self.calls[-5:]}"
        return value

    def calls_of(self, method):
        return [call for call in self.calls if call["method"] == method]

    def answers_to(self, message):
        return [self.shown[number] for number in self._answers[message["message_id"]] if number in self.shown]

    def answer_to(self, message):
        return self.wait(lambda: self.answers_to(message))[0]

    def ask(self, text, chat=None, sender=None, **fields):
        return self.answer_to(self.say(text, chat, sender, **fields))["text"]

    def inline_answer(self, number):
        return self.wait(lambda: [c for c in self.calls_of("answerInlineQuery") if c["inline_query_id"] == number])[0]

    # The API

    def call(self, token, method, parameters):
        """The result, or the fault to act out."""
        with self._changed:
            parameters |= {"method": method, "time": time.monotonic()}
            self.calls.append(parameters)
            try:
                if method == "getUpdates":
                    self._hold_poll(token, parameters)
                if token != self.token:
                    raise ApiError(401, "Unauthorized")
                if self._faults[method]:
                    return self._faults[method].popleft()
                if not hasattr(self, f"_{method}"):
                    raise ApiError(404, "Not Found")
                if new := self._migrated.get(parameters.get("chat_id")):
                    description = "Bad Request: group chat was upgraded to a supergroup chat"
                    raise ApiError(400, description, migrate_to_chat_id=new)
                return {"ok": True, "result": getattr(self, f"_{method}")(parameters)}
            except ApiError as error:
                return error
            finally:
                self._changed.notify_all()

    def _hold_poll(self, token, call):
        if self.webhook:
            raise ApiError(409, "Conflict: can't use getUpdates method while webhook is active")
        self.pending = [update for update in self.pending if update["update_id"] >= call.get("offset", 0)]
        self.polls += 1
        self._changed.notify_all()
        self._changed.wait_for(
            lambda: self.pending or self._faults["getUpdates"] or token != self.token or not self._server,
            call.get("timeout", 0),
        )
        self.polls -= 1

    def _getUpdates(self, call):
        return self.pending[:100]

    def _getMe(self, call):
        return {**BOT, "can_read_all_group_messages": not self.privacy}

    def _deleteWebhook(self, call):
        self.webhook = False
        if call.get("drop_pending_updates"):
            self.pending = []
        return True

    def _getChatMember(self, call):
        if (call["chat_id"], call["user_id"]) in self.admins:
            return {"status": "creator", "user": user(call["user_id"]), "is_anonymous": False}
        return {"status": "member", "user": user(call["user_id"])}

    def _sendMessage(self, call):
        _check_text(call["text"], call.get("entities", []))
        return self._post(call | {"text": call["text"].replace("\t", " ")})

    def _post(self, call):
        if "message_thread_id" in call and call["message_thread_id"] not in self._topics:
            raise ApiError(400, "Bad Request: message thread not found")
        if call["chat_id"] in self._direct_chats and "direct_messages_topic_id" not in call:
            raise ApiError(400, "Bad Request: channel direct messages topic must be specified")
        if call.get("document") == b"":
            raise ApiError(400, "Bad Request: file must be non-empty")
        number = next(self._message_ids)
        self.shown[number] = {**call, "message_id": number}
        self._answers[call.get("reply_parameters", {}).get("message_id")].append(number)
        return _message(call, number)

    def _editMessageText(self, call):
        _check_text(call["text"], call.get("entities", []))
        if not (old := self.shown.get(call["message_id"])):
            raise ApiError(400, "Bad Request: message to edit not found")
        if old["text"] == call["text"]:
            raise ApiError(400, "Bad Request: message is not modified")
        old |= {"text": call["text"].replace("\t", " "), "entities": call.get("entities", [])}
        return _message(call, call["message_id"])

    def _deleteMessage(self, call):
        if not self.shown.pop(call["message_id"], None):
            raise ApiError(400, "Bad Request: message to delete not found")
        return True

    def _answerInlineQuery(self, call):
        for result in call["results"]:
            content = result["input_message_content"]
            _check_text(content["message_text"], content["entities"])
        return True

    def _accept(self, call):
        return True

    _sendPhoto = _sendDocument = _post
    _setMyCommands = _sendChatAction = _accept


def _message(call, number):
    chat = {"id": call["chat_id"], "type": "private" if call["chat_id"] > 0 else "supergroup"}
    return {"message_id": number, "date": int(time.time()), "chat": chat, "from": BOT, "text": call.get("text")}


def _check_text(text, entities):
    if not text.strip(" \n\u200b\u2800"):
        raise ApiError(400, "Bad Request: message text is empty")
    if units(text) > 4096:
        raise ApiError(400, "Bad Request: message is too long")
    if any(entity["offset"] + entity["length"] > units(text) for entity in entities):
        raise ApiError(400, "Bad Request: entity ends after the end of the text")


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, api, port):
        super().__init__(("127.0.0.1", port), _Handler)
        self.api = api
        self.connections = set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def process_request(self, request, address):
        self.connections.add(request)
        super().process_request(request, address)

    def cut(self):
        self.shutdown()
        self.server_close()
        for connection in self.connections:
            try:
                connection.shutdown(socket.SHUT_RDWR)
            except OSError:
                pass  # closed already


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            pass  # the bot gave up a poll, or was killed

    def do_POST(self):
        token, _, method = self.path.rpartition("/bot")[2].partition("/")
        outcome = self.server.api.call(token, method, self._parameters())
        if outcome is HANG_UP:
            self.close_connection = True
        elif isinstance(outcome, tuple):
            self._respond(outcome[0], "text/html", outcome[1])
        else:
            status, body = (outcome.status, outcome.body) if isinstance(outcome, ApiError) else (200, outcome)
            self._respond(status, "application/json", json.dumps(body))

    def _parameters(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        files = {}
        if self.headers.get_content_maintype() == "multipart":
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            fields = []
            for part in email.message_from_bytes(head + body).get_payload():
                name, content = part.get_param("name", header="Content-Disposition"), part.get_payload(decode=True)
                if part.get_filename():
                    files |= {name: content, "filename": part.get_filename()}
                else:
                    fields.append((name, content.decode()))
        else:
            fields = parse_qsl(body.decode())
        return {name: value if name in _TEXT_FIELDS else json.loads(value) for name, value in fields} | files

    def _respond(self, status, kind, text):
        body = text.encode()
        head = f"HTTP/1.1 {status} -\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)
