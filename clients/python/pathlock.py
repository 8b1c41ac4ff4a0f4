"""Fenced updates, locks and a queue on shared folders, through a pathlock server on this host.

    with Share("/mnt/nas") as share:
        share.update("n.txt", lambda text: str(int(text or 0) + 1))

A client uses the server at $PATHLOCK_SOCKET, or else starts one that ends with it. Threads may share a client, and it
goes on working after a fork.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import enum
import functools
import hashlib
import http.client
import itertools
import json
import os
import select
import shutil
import socket as sockets
import subprocess
import tempfile
import threading
import time
import uuid
import weakref
from typing import IO, Any, Callable, Final, Iterator, Optional, Sequence, TypeVar, Union, cast
from urllib.parse import quote, urlencode

__all__ = ["REMOVE", "Client", "Job", "Lock", "PathlockError", "Queue", "Share"]

PathLike = Union[str, "os.PathLike[str]"]
Data = Union[str, bytes, bytearray, memoryview, IO[bytes], Iterator[bytes]]
_Body = Union[bytes, Iterator[bytes], None]
_Change = Callable[[Optional[bytes]], Optional[bytes]]
_Result = TypeVar("_Result")
_Client = TypeVar("_Client", bound="Client")

_MAX_TRIES = 10
# An edit takes on no more threads after this long, so that other processes get their turn.
_EDIT_SECONDS = 0.05
_MAX_IDLE_CONNECTIONS = 8
# A hold is renewed, and given up for lost, at these parts of its lease.
_RENEW_AT, _GIVE_UP_AT = 0.1, 0.7
_CHUNK_BYTES = 1 << 20
_EMPTY_ETAG = f'"{hashlib.sha256().hexdigest()}"'


class _Removal(enum.Enum):
    REMOVE = enum.auto()


#: What the function of `update_all` returns for a file that is to be removed.
REMOVE: Final = _Removal.REMOVE


class PathlockError(Exception):
    """`code` is one of pathlock's error codes, such as TIMEOUT, and `hint` says what to do."""

    def __init__(self, code: str, message: str, hint: str, status: int | None = None) -> None:
        super().__init__(code, message, hint, status)
        self.code, self.message, self.hint, self.status = code, message, hint, status

    def __str__(self) -> str:
        return f"{self.message}. {self.hint}"


class _InvalidArgument(PathlockError, TypeError, ValueError):
    """A mistake of the caller's. It is also what Python itself would raise for one."""


def _invalid(message: str, hint: str) -> PathlockError:
    return _InvalidArgument("INVALID_ARGUMENT", message, hint)


@contextlib.contextmanager
def _checking(what: str, hint: str) -> Iterator[None]:
    """For a block that converts or uses an argument, and whose failure is therefore that argument's."""
    try:
        yield
    except PathlockError:
        raise
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise _invalid(f"{what}: {error}", hint) from error
    except Exception as error:
        raise PathlockError("CANNOT_OPEN", f"{what}: {error}", hint) from error


class _Connection(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("pathlock")
        self.auto_open = 0
        self.sock = sockets.socket(sockets.AF_UNIX)
        # A default timeout that the program has set for its other sockets must not end a wait for a lock.
        self.sock.settimeout(None)
        try:
            self.sock.connect(path)
        except OSError:
            self.close()
            raise

    def is_usable(self) -> bool:
        """An idle connection has nothing to read, unless the server has closed it."""
        if self.sock is None:
            return False
        poll = select.poll()
        poll.register(self.sock, select.POLLIN)
        return not poll.poll(0)


class _Hold:
    """A lock, an edit or a job that the server keeps while this process renews it and keeps its connection open."""

    def __init__(self, server: _Server, connection: _Connection, response: http.client.HTTPResponse) -> None:
        self.server, self.connection, self.headers = server, connection, response.headers
        self.url: str = response.headers["Location"]
        self.lease = float(response.headers["Pathlock-Lease"])
        self.renewed_at = time.monotonic()
        self.body = b""
        self.pid = os.getpid()
        #: Why the server has refused to renew it.
        self.refusal: PathlockError | None = None
        self.is_ended = self.is_released = self.is_lock = False

    @property
    def is_lost(self) -> bool:
        is_cut_off = self.pid == os.getpid() and not self.is_ended and not self.connection.is_usable()
        return bool(self.refusal) or is_cut_off or time.monotonic() > self.renewed_at + _GIVE_UP_AT * self.lease

    def environment(self) -> dict[str, str]:
        return dict(json.loads(self.server.request("POST", f"{self.url}/env", changes=False)[0]))

    def end(self, ending: str = "", body: bytes | None = None, *, changes: bool = True) -> None:
        """`ending` is /commit or /fail. Without one, the hold is released. A forked child leaves that to its parent."""
        if self.pid != os.getpid() or self.is_ended:
            return
        self.is_ended = True
        try:
            method = "POST" if ending else "DELETE"
            self.server.request(method, self.url + ending, body, connection=self.connection, changes=changes)
            self.is_released = True
        finally:
            self.server.forget(self)

    def drop(self) -> None:
        """Ends the hold without waiting for the server."""
        if self.pid == os.getpid() and not self.is_ended:
            self.is_ended = True
            self.server.forget(self)
            self.connection.close()


# The locks and edits that the running code is inside of.
_enclosing: contextvars.ContextVar[tuple[_Hold, ...]] = contextvars.ContextVar("pathlock", default=())


@contextlib.contextmanager
def _inside(hold: _Hold) -> Iterator[None]:
    _enclosing.set((hold, *_enclosing.get()))
    try:
        yield
    finally:
        _enclosing.set(tuple(other for other in _enclosing.get() if other is not hold))


class _Server:
    """The way to one server: its connections, the heartbeat of its holds, and its process if it is our own."""

    def __init__(self, socket: str | None, shares: list[str]) -> None:
        self.is_own = not socket
        self.path = socket or _new_socket_path()
        self.shares = shares
        self.process: subprocess.Popen[bytes] | None = None
        self.is_closed = self.is_shared_with_child = False
        self.connections: weakref.WeakSet[_Connection] = weakref.WeakSet()
        self.start_afresh()
        _servers.add(self)

    def start_afresh(self) -> None:
        """A forked child closes the connections that it has inherited, or its parent's holds would outlast it."""
        for connection in self.connections:
            if connection.sock is not None and connection.sock.fileno() >= 0:
                os.close(connection.sock.detach())
        self.client_id = uuid.uuid4().hex
        self.mutex, self.starting = threading.Lock(), threading.Lock()
        self.idle: list[_Connection] = []
        # A hold that an interrupt has taken from its owner is not renewed for ever.
        self.holds: weakref.WeakSet[_Hold] = weakref.WeakSet()
        self.lines: dict[object, collections.deque[_Turn]] = {}
        self.heartbeat: threading.Thread | None = None

    def connect(self) -> _Connection:
        if self.is_closed:
            raise PathlockError("CLOSED", "this client is closed", "Call close() last, or open another.")
        while True:
            with self.mutex:
                connection = self.idle.pop() if self.idle else None
            if connection is None:
                return self._connect_anew()
            if connection.is_usable():
                return connection
            connection.close()

    def give_back(self, connection: _Connection) -> None:
        with self.mutex:
            if len(self.idle) < _MAX_IDLE_CONNECTIONS and not self.is_closed:
                return self.idle.append(connection)
        connection.close()

    def request(
        self,
        method: str,
        url: str,
        body: _Body = None,
        *,
        connection: _Connection | None = None,
        changes: bool = True,
        into: IO[bytes] | None = None,
        condition: dict[str, str] | None = None,
    ) -> tuple[bytes, _Hold | None]:
        """`changes` says whether a request that has been sent, and not answered, leaves anything in doubt."""
        is_holders = connection is not None
        headers = {} if url.startswith("/v1/holds/") else {**self._headers(), **(condition or {})}
        connection = connection or self.connect()
        is_sent, hold = False, None
        try:
            connection.request(method, url, body, headers)
            is_sent = True
            response = connection.getresponse()
            if "Pathlock-Lease" in response.headers:
                hold = _Hold(self, connection, response)
            if into is not None and response.status == 200:
                while chunk := response.read(_CHUNK_BYTES):
                    _write_all(into, chunk)
                if response.length:
                    raise http.client.IncompleteRead(b"")
            content = response.read()
        except BaseException as error:
            # The server ends whatever this connection holds or awaits.
            connection.close()
            if not isinstance(error, (ConnectionError, http.client.HTTPException)):
                raise
            if is_sent and changes:
                hint = "Look at the file or the queue before you repeat it."
                raise PathlockError("OUTCOME_UNKNOWN", "the server went away before it answered", hint) from error
            raise self._unreachable(error) from error
        if hold:
            hold.body = content
        elif response.status < 400 or not is_holders:
            self.give_back(connection)
        else:
            # A commit that was refused as malformed has left its hold open.
            connection.close()
        if response.status >= 400:
            problem = json.loads(content or b"{}")
            detail = problem.get("detail", response.reason)
            raise PathlockError(
                problem.get("code", "INVALID_ARGUMENT"), detail, problem.get("hint", ""), response.status
            )
        return content, hold

    def take(self, url: str, body: bytes | None = None) -> _Hold | None:
        while True:
            try:
                return self.request("POST", url, body, changes=False)[1]
            except PathlockError as error:
                # This process was frozen, and has lost its place in the line.
                if error.status != 408:
                    raise

    def close(self) -> None:
        self.is_closed = True
        with self.mutex:
            connections = list(self.connections)
        for connection in connections:
            # Unlike a close, this wakes a thread that is waiting for an answer.
            with contextlib.suppress(OSError, AttributeError):
                connection.sock.shutdown(sockets.SHUT_RDWR)
        for connection in self.idle:
            connection.close()
        self._let_process_go()

    def _headers(self) -> dict[str, str]:
        # A thread or a task may outlast the block that it began in.
        holds = [hold for hold in _enclosing.get() if not hold.is_released]
        locks = [hold.url for hold in holds if hold.server is self or hold.server.path == self.path]
        # Another server does not know the holds of this one, but it can check their locks with the database.
        locks += [hold.environment()["PATHLOCK_HELD"] for hold in holds if hold.url not in locks and hold.is_lock]
        names = ",".join(filter(None, [*locks, os.environ.get("PATHLOCK_HELD")]))
        return {"Pathlock-Client": self.client_id, **({"Pathlock-Locks": names} if names else {})}

    def _connect_anew(self) -> _Connection:
        with self.starting:
            try:
                try:
                    connection = _Connection(self.path)
                except (FileNotFoundError, ConnectionRefusedError):
                    if not self.is_own:
                        raise
                    self._start_process()
                    connection = _Connection(self.path)
            except OSError as error:
                raise self._unreachable(error) from error
        with self.mutex:
            self.connections.add(connection)
        return connection

    def _start_process(self) -> None:
        self._let_process_go()
        self.path = _new_socket_path()
        argv = [*_find_command(), "serve", "--until-stdin-ends", "--socket", self.path, *self.shares]
        # In a session of its own, it outlasts a Ctrl-C for as long as this program needs to clean up.
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, start_new_session=True)
        self.is_shared_with_child = False
        said = []
        with cast(IO[bytes], self.process.stdout) as output:
            for line in output:
                if line.startswith(b"listening on "):
                    return
                said.append(line.decode(errors="replace").strip())
        code = {75: "DATABASE_UNREACHABLE", 78: "BAD_CONFIG"}.get(self.process.wait(), "CANNOT_RUN")
        self._let_process_go()
        message, *hint = said or ["pathlock serve has ended without a word"]
        raise PathlockError(code, message.removeprefix("pathlock: "), " ".join(hint))

    def _let_process_go(self) -> None:
        """The server stops once this process, and each that has forked from it, has closed its stdin."""
        process, self.process = self.process, None
        if process:
            cast(IO[bytes], process.stdin).close()
            if not self.is_shared_with_child:
                process.wait()

    def keep(self, hold: _Hold) -> None:
        """Renews a hold from now on. Call it inside the block that is sure to end the hold."""
        with self.mutex:
            self.holds.add(hold)
            if self.heartbeat is None:
                self.heartbeat = threading.Thread(target=self._beat, args=(hold.lease,), name="pathlock", daemon=True)
                self.heartbeat.start()

    def _beat(self, lease: float) -> None:
        while True:
            time.sleep(_RENEW_AT * lease / 2)
            with self.mutex:
                holds = list(self.holds)
                if not holds:
                    self.heartbeat = None
                    return
            while holds:
                self._renew_if_due(holds.pop())

    def _renew_if_due(self, hold: _Hold) -> None:
        asked_at = time.monotonic()
        if asked_at - hold.renewed_at < _RENEW_AT * hold.lease:
            return
        try:
            self.request("POST", f"{hold.url}/renew", changes=False)
            hold.renewed_at = asked_at
        except PathlockError as error:
            if error.code in ("LOCK_LOST", "CLOSED"):
                hold.refusal = error
                self.forget(hold)

    def forget(self, hold: _Hold) -> None:
        with self.mutex:
            self.holds.discard(hold)

    def _unreachable(self, cause: BaseException) -> PathlockError:
        hint = "Check that the agent or pathlock serve is running, and that this user may open its socket."
        return PathlockError("SERVER_UNREACHABLE", f"cannot reach the server at {self.path}: {cause}", hint)


_servers: weakref.WeakSet[_Server] = weakref.WeakSet()


def _after_fork(*, is_child: bool) -> None:
    for server in list(_servers):
        server.is_shared_with_child = True
        if is_child:
            server.start_afresh()


os.register_at_fork(
    after_in_child=lambda: _after_fork(is_child=True), after_in_parent=lambda: _after_fork(is_child=False)
)


def _new_socket_path() -> str:
    return os.path.join(tempfile.gettempdir(), f"pathlock-{uuid.uuid4().hex}.sock")


def _find_command() -> list[str]:
    """The pathlock that this file came with, or else the one on the PATH."""
    beside = os.path.join(os.path.dirname(os.path.abspath(__file__)), "../../dist/bin/pathlock.cjs")
    command = beside if os.access(beside, os.X_OK) else shutil.which("pathlock")
    if command is None:
        hint = "Install it, or set PATHLOCK_SOCKET to the socket of an agent."
        raise PathlockError("CANNOT_RUN", "pathlock is not on the PATH", hint)
    return [command]


def _query(**given: object) -> str:
    fields = {name: value for name, value in given.items() if value is not None}
    if not fields:
        return ""
    with _checking("an option is not valid", "Give a number of seconds, or valid Unicode."):
        return f"?{urlencode(fields)}"


def _encode(value: object) -> bytes:
    with _checking("the value has no JSON form", "Give dicts, lists, strings, finite numbers, booleans and None."):
        return json.dumps(value, allow_nan=False).encode()


def _path_text(path: PathLike) -> str:
    with _checking(f"{path!r} is not a path", "Give a str or a Path, with a name that is UTF-8."):
        text = os.fsdecode(path).encode().decode()
        if not text or "\0" in text:
            raise ValueError("it is empty, or has a NUL in it")
        return text


def _utf8(text: str) -> bytes:
    with _checking("the text is not valid Unicode", "Encode it yourself, and write the bytes."):
        return text.encode()


def _body_of(data: Data) -> bytes | Iterator[bytes]:
    """A stream that has nothing in it comes out as b"". One that fails later is cut off, and so writes nothing."""
    if isinstance(data, str):
        return _utf8(data)
    if isinstance(data, (bytes, bytearray, memoryview)):
        return bytes(data)
    if not hasattr(data, "read") and not isinstance(data, Iterator):
        raise _invalid(f"cannot write {type(data).__name__} to a file", "Give a str, bytes or a binary file.")
    chunks = _chunks_of(data)
    first = next(chunks, b"")
    return first and itertools.chain([first], chunks)


def _chunks_of(source: Any) -> Iterator[bytes]:
    with _checking("cannot read the data", "Give a file that is open for reading."):
        if _position_of(source) > 0:
            hint = "Call seek(0) first. To write only the rest, give iter(lambda: file.read(65536), b'')."
            raise _invalid("the file object is not at its start, so some or all of its content would be left out", hint)
        for chunk in iter(functools.partial(source.read, _CHUNK_BYTES), b"") if hasattr(source, "read") else source:
            if not isinstance(chunk, (bytes, bytearray, memoryview)):
                hint = 'Open it in binary mode, as with "rb", or give its text as a str.'
                raise _invalid(f"the stream gives {type(chunk).__name__} and not bytes", hint)
            if chunk:
                yield bytes(chunk)


def _position_of(source: Any) -> int:
    """A pipe or an iterator has none."""
    try:
        return int(source.tell())
    except (AttributeError, OSError, NotImplementedError):
        return 0


def _write_all(output: IO[bytes], chunk: bytes) -> None:
    """An unbuffered file may take only a part at a time."""
    with _checking("cannot write to the output", 'Give a file that is open for writing in binary mode, as with "wb".'):
        while chunk:
            written = output.write(chunk)
            chunk = b"" if written is None else chunk[written:]


def _would_empty(path: PathLike) -> PathlockError:
    hint = "Nothing was written. Pass allow_empty=True if that is intended."
    return PathlockError("WRITE_FAILED", f"the new content is empty, which would leave nothing in {path}", hint)


def _check_function(change: object) -> None:
    if not callable(change):
        raise _invalid(f"an update takes a function, not {type(change).__name__}", "To store a value, use write.")


def _wrong_result(result: object, wanted: str) -> PathlockError:
    return _invalid(f"the function returned {type(result).__name__}", f"Nothing was written. Return {wanted}.")


def _changed_but_not_returned() -> PathlockError:
    message = "the function changed its argument and returned None, which leaves the file as it is"
    return _invalid(message, "Return the changed value.")


class Lock:
    """A lock that is held. What its thread writes through pathlock goes ahead under it, and is fenced by it."""

    def __init__(self, hold: _Hold) -> None:
        self._hold = hold
        #: With `slots`: which of them this holder has, from 0.
        self.slot: int | None = json.loads(hold.body)["slot"]

    @property
    def env(self) -> dict[str, str]:
        """Add this to a child process's environment, and pathlock commands in it go ahead under this lock."""
        return self._hold.environment()

    @property
    def lost(self) -> bool:
        """Nothing stops Python code when its lock is lost, so long work that is not fenced should ask."""
        return self._hold.is_lost


class Job:
    """A message that is being worked on. Leaving its `with` block finishes it, and an exception fails the attempt."""

    def __init__(self, hold: _Hold) -> None:
        self._hold = hold
        fields = json.loads(hold.body)
        self.id: int = fields["id"]
        self.attempt: int = fields["attempt"]
        self.message: Any = fields["message"]
        hold.server.keep(hold)

    @property
    def lost(self) -> bool:
        """Whether the job may have gone to another consumer."""
        return self._hold.is_lost

    def __enter__(self) -> Job:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error is None:
            return self._hold.end("/commit")
        with contextlib.suppress(PathlockError):
            if isinstance(error, Exception):
                self._hold.end("/fail", f"{type(error).__name__}: {error}"[:8000].encode(errors="replace"))
            else:
                self._hold.end()


class Queue:
    """A durable queue of JSON values. Each message is delivered at least once."""

    def __init__(self, server: _Server, name: str) -> None:
        self._server = server
        with _checking(f"{name!r} is not the name of a queue", "Give a str."):
            self._url = f"/v1/queues/{quote(name, safe='')}"

    def push(self, message: Any, *, delay: float | None = None, dedup_key: str | None = None) -> int | None:
        """Returns the message's id once it is committed, or None for a duplicate."""
        url = f"{self._url}/messages{_query(delay=delay, dedupKey=dedup_key)}"
        return cast(Optional[int], json.loads(self._server.request("POST", url, _encode(message))[0])["id"])

    def take(
        self, *, timeout: float | None = None, attempts: int | None = None, backoff: float | None = None
    ) -> Job | None:
        """Waits for a job, to use in a `with` block. Returns None if there is none within `timeout`."""
        hold = self._server.take(f"{self._url}/jobs{_query(timeout=timeout, attempts=attempts, backoff=backoff)}")
        return Job(hold) if hold else None

    def stats(self) -> dict[str, Any]:
        return cast("dict[str, Any]", json.loads(self._server.request("GET", self._url, changes=False)[0]))


class Client:
    """Named locks and queues, which need no share. Times are seconds. Without a timeout, a call waits for ever."""

    def __init__(self, *, socket: PathLike | None = None, _shares: Sequence[str] = ()) -> None:
        self._server = _Server(_path_text(socket) if socket else os.environ.get("PATHLOCK_SOCKET"), list(_shares))
        self._server.give_back(self._server.connect())

    def lock_name(
        self, *names: str, shared: bool = False, slots: int | None = None, timeout: float | None = None
    ) -> contextlib.AbstractContextManager[Lock]:
        return self._lock({"names": names}, shared, slots, timeout)

    def queue(self, name: str) -> Queue:
        return Queue(self._server, name)

    def close(self) -> None:
        """Ends whatever this client still holds or awaits, and the server if it has started one."""
        self._server.close()

    def __enter__(self: _Client) -> _Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _lock(self, what: dict[str, object], shared: bool, slots: int | None, timeout: float | None) -> Iterator[Lock]:
        request: dict[str, object] = dict(what, shared=shared)
        if slots is not None:
            request["slots"] = slots
        hold = cast(_Hold, self._server.take(f"/v1/locks{_query(timeout=timeout)}", _encode(request)))
        hold.is_lock = True
        try:
            self._server.keep(hold)
            with _inside(hold):
                yield Lock(hold)
        except BaseException:
            with contextlib.suppress(PathlockError):
                hold.end(changes=False)
            raise
        try:
            hold.end(changes=False)
        except PathlockError as error:
            message = f"the lock did not last until the end of its block: {(hold.refusal or error).message}"
            hint = "Someone else may have held it too. What was written through pathlock is safe."
            raise PathlockError("LOCK_LOST", message, hint, 410) from error


class _Edit:
    """One edit of a file, which passes from thread to thread and is committed by the last."""

    def __init__(self, hold: _Hold) -> None:
        self.hold = hold
        self.content = hold.body if hold.headers["Pathlock-Exists"] == "true" else None
        self.is_changed = False
        self.closes_at = time.monotonic() + _EDIT_SECONDS
        self.failure: PathlockError | None = None
        self.finished = threading.Lock()
        self.finished.acquire()

    def commit(self) -> None:
        try:
            if self.is_changed:
                self.hold.end("/commit", self.content)
            else:
                self.hold.end(changes=False)
        except PathlockError as error:
            self.failure = error
        except BaseException:
            self.failure = PathlockError("OUTCOME_UNKNOWN", "the commit was interrupted", "Look at the file.")
            raise
        finally:
            self.finished.release()


class _Turn:
    """A thread's place in the line for a file."""

    def __init__(self) -> None:
        self.edit: _Edit | None = None
        self.reached = threading.Lock()
        self.reached.acquire()


class Share(Client):
    """The share that `path` lies in. Other paths are relative to its top folder, or absolute inside it.

    An update's function gets None for an absent file, and returns None to leave the file alone. It runs in the calling
    thread, and runs again on fresh content if its commit certainly did not land. No call empties a file that has
    content unless it is given `allow_empty`.
    """

    def __init__(self, path: PathLike, *, socket: PathLike | None = None) -> None:
        self.root = folder = os.path.realpath(_path_text(path))
        while not os.path.exists(os.path.join(folder, ".pathlock", "share.json")) and folder != "/":
            folder = os.path.dirname(folder)
        if folder != "/":
            self.root = folder
        super().__init__(socket=socket, _shares=[self.root])

    def read(self, path: PathLike) -> str | None:
        return _decode(self.read_bytes(path), path)

    def read_bytes(self, path: PathLike) -> bytes | None:
        """The latest version, or None if the file is absent."""
        return self._unless_absent("GET", self._url("files", path))

    def read_into(self, path: PathLike, output: IO[bytes]) -> bool:
        """Streams a file of any size, and returns whether it exists."""
        if not hasattr(output, "write"):
            raise _invalid(f"cannot read into {type(output).__name__}", "Give a binary file.")
        return self._unless_absent("GET", self._url("files", path), output) is not None

    def write(self, path: PathLike, data: Data, *, timeout: float | None = None, allow_empty: bool = False) -> None:
        """`data` may be a binary file of any size that is at its start, or an iterator of bytes."""
        url, body = self._url("files", path, timeout), _body_of(data)
        # Without intent, nothing may be written only where there is no file, or an empty one.
        conditions = [{}] if body or allow_empty is True else [{"If-None-Match": "*"}, {"If-Match": _EMPTY_ETAG}]
        for condition in conditions:
            try:
                self._server.request("PUT", url, body, condition=condition)
                return
            except PathlockError as error:
                if error.status != 412:
                    raise
        raise _would_empty(path)

    def append(self, path: PathLike, data: Data, *, timeout: float | None = None) -> None:
        self._server.request("POST", self._url("files", path, timeout), _body_of(data))

    def remove(self, path: PathLike, *, timeout: float | None = None) -> bool:
        """Returns whether there was a file to remove."""
        return self._unless_absent("DELETE", self._url("files", path, timeout)) is not None

    def move(self, source: PathLike, target: PathLike, *, timeout: float | None = None) -> None:
        body = _encode({"from": self._absolute(source), "to": self._absolute(target)})
        self._server.request("POST", f"/v1/moves{_query(timeout=timeout)}", body)

    def update(
        self,
        path: PathLike,
        change: Callable[[str | None], str | None],
        *,
        timeout: float | None = None,
        allow_empty: bool = False,
    ) -> str | None:
        """Returns, once the change is on disk, the text that it left."""
        _check_function(change)

        def change_text(content: bytes | None) -> bytes | None:
            text = change(_decode(content, path))
            if text is not None and not isinstance(text, str):
                raise _wrong_result(text, "a str, or None to leave the file alone")
            return None if text is None else _utf8(text)

        return _decode(self.update_bytes(path, change_text, timeout=timeout, allow_empty=allow_empty), path)

    def update_json(self, path: PathLike, change: Callable[[Any], Any], *, timeout: float | None = None) -> Any:
        """Keeps the text of whatever is not changed. Returns the value that it left."""
        _check_function(change)
        left = None

        def change_json(content: bytes | None) -> bytes | None:
            nonlocal left
            value = _parse(content, path)
            members = _members_of(value)
            left = change(value)
            if left is not None:
                # pop and setdefault return a member, and so does a function that ends in one of them.
                is_member = any(left is member for member in members + _members_of(value))
                if isinstance(value, (dict, list)) and (is_member or not isinstance(left, (dict, list, tuple))):
                    raise _wrong_result(left, "the whole document, or a copy of the part that is to replace it")
                return _encode(left)
            left = _parse(content, path)
            if value != left:
                raise _changed_but_not_returned()
            return None

        self._update(path, change_json, timeout, "json")
        return left

    def update_bytes(
        self, path: PathLike, change: _Change, *, timeout: float | None = None, allow_empty: bool = False
    ) -> bytes | None:
        _check_function(change)

        def change_bytes(content: bytes | None) -> bytes | None:
            changed = change(content)
            if changed is None:
                return None
            if not isinstance(changed, (bytes, bytearray, memoryview)):
                raise _wrong_result(changed, "bytes, or None to leave the file alone")
            if content and not changed and allow_empty is not True:
                raise _would_empty(path)
            return bytes(changed)

        return self._update(path, change_bytes, timeout, None)

    def read_all(self, paths: Sequence[PathLike], *, timeout: float | None = None) -> list[str | None]:
        """Several files as they were at one moment."""
        url = f"/v1/reads{_query(timeout=timeout)}"
        return list(json.loads(self._server.request("POST", url, self._paths_body(paths), changes=False)[0])["texts"])

    def update_all(
        self,
        paths: Sequence[PathLike],
        change: Callable[[list[str | None]], Sequence[str | _Removal | None] | None],
        *,
        timeout: float | None = None,
        allow_empty: bool = False,
    ) -> list[str | None]:
        """Changes several files as one commit. The function returns a list with, for each file, its new text, None to
        leave it alone, or REMOVE. Returns the texts that it left."""
        _check_function(change)
        body = self._paths_body(paths)

        def try_once() -> list[str | None]:
            hold = cast(_Hold, self._server.take(f"/v1/edits{_query(timeout=timeout)}", body))
            try:
                self._server.keep(hold)
                before: list[str | None] = json.loads(hold.body)["texts"]
                given = list(before)
                with _inside(hold):
                    results = change(given)
                if results is None and given != before:
                    raise _changed_but_not_returned()
                texts = before if results is None else _texts_left(paths, before, results, allow_empty)
                hold.end("/commit", _encode({"texts": texts}))
                return texts
            finally:
                hold.drop()

        return _retrying(try_once)

    def lock(
        self, *paths: PathLike, shared: bool = False, slots: int | None = None, timeout: float | None = None
    ) -> contextlib.AbstractContextManager[Lock]:
        """For a `with` block, which raises LOCK_LOST at its end if the lock has not lasted."""
        return self._lock({"paths": [self._absolute(path) for path in paths]}, shared, slots, timeout)

    def _update(self, path: PathLike, change: _Change, timeout: float | None, form: str | None) -> bytes | None:
        url = self._url("edits", path) + _query(timeout=timeout, format=form)
        # Threads share an edit unless one of them may give up waiting, or is inside other locks.
        key = (url, _enclosing.get()) if timeout is None else object()
        return _retrying(lambda: self._edit_in_turn(url, key, change))

    def _edit_in_turn(self, url: str, key: object, change: _Change) -> bytes | None:
        server, turn, failure = self._server, _Turn(), None
        try:
            with server.mutex:
                line = server.lines.setdefault(key, collections.deque())
                line.append(turn)
                is_first = len(line) == 1
            if not is_first:
                turn.reached.acquire()
            if turn.edit is None:
                turn.edit = _Edit(cast(_Hold, server.take(url)))
                server.keep(turn.edit.hold)
            edit = turn.edit
            try:
                with _inside(edit.hold):
                    changed = change(edit.content)
                if changed is not None:
                    edit.content, edit.is_changed = changed, True
            except Exception as error:
                failure = error
            left = edit.content
        finally:
            self._pass_on(key, turn)
        # What the function saw may have been another thread's change, so even its failure counts only after the commit.
        with edit.finished:
            if edit.failure:
                raise PathlockError(*edit.failure.args) from edit.failure.__cause__
        if failure:
            raise failure
        return left

    def _pass_on(self, key: object, turn: _Turn) -> None:
        """The head of the line gives its edit to the next thread, or commits it and lets the next begin another."""
        server = self._server
        with server.mutex:
            line = server.lines.get(key)
            if line is None or turn not in line:
                return
            if line[0] is not turn:
                return line.remove(turn)
            edit = turn.edit
            if edit and len(line) > 1 and time.monotonic() < edit.closes_at:
                line.popleft()
                line[0].edit = edit
                return line[0].reached.release()
        try:
            if edit:
                edit.commit()
        finally:
            with server.mutex:
                line.popleft()
                if line:
                    line[0].reached.release()
                else:
                    server.lines.pop(key, None)

    def _unless_absent(self, method: str, url: str, into: IO[bytes] | None = None) -> bytes | None:
        try:
            return self._server.request(method, url, changes=method != "GET", into=into)[0]
        except PathlockError as error:
            if (error.status, error.code) != (404, "CANNOT_OPEN"):
                raise
            return None

    def _absolute(self, path: PathLike) -> str:
        return os.path.join(self.root, _path_text(path))

    def _paths_body(self, paths: Sequence[PathLike]) -> bytes:
        if isinstance(paths, (str, bytes)) or not isinstance(paths, Sequence):
            raise _invalid(f"the paths are a {type(paths).__name__}", "Give a list of paths.")
        return _encode({"paths": [self._absolute(path) for path in paths]})

    def _url(self, kind: str, path: PathLike, timeout: float | None = None) -> str:
        return f"/v1/{kind}{quote(self._absolute(path))}{_query(timeout=timeout)}"


def _texts_left(
    paths: Sequence[PathLike], before: list[str | None], results: object, allow_empty: bool
) -> list[str | None]:
    """What each file is to have after an `update_all`, with None for a file that is to be absent."""
    wanted = f"a list of {len(paths)}, with a str, None or pathlock.REMOVE for each file"
    if not isinstance(results, (list, tuple)) or len(results) != len(paths):
        raise _wrong_result(results, wanted)
    for path, old, new in zip(paths, before, results):
        if new is None or new is REMOVE:
            continue
        if not isinstance(new, str):
            raise _wrong_result(new, wanted)
        if not _utf8(new) and old and allow_empty is not True:
            raise _would_empty(path)
    return [old if new is None else None if new is REMOVE else new for old, new in zip(before, results)]


def _members_of(value: object) -> list[object]:
    return list(value.values() if isinstance(value, dict) else value if isinstance(value, list) else ())


def _retrying(edit: Callable[[], _Result]) -> _Result:
    """An edit whose own hold was lost has changed nothing. One whose enclosing lock was lost fails each time."""
    for _ in range(_MAX_TRIES):
        try:
            return edit()
        except PathlockError as error:
            if error.code != "LOCK_LOST":
                raise
    return edit()


def _decode(content: bytes | None, path: PathLike) -> str | None:
    try:
        return None if content is None else content.decode()
    except UnicodeDecodeError as error:
        hint = "Save it as UTF-8, or use update_bytes and read_bytes."
        raise PathlockError("INVALID_CONTENT", f"{path} is not UTF-8 text", hint) from error


def _parse(content: bytes | None, path: PathLike) -> Any:
    try:
        return json.loads((_decode(content, path) or "").removeprefix("\ufeff").strip() or "null")
    except (ValueError, RecursionError) as error:
        hint = "Mend the file, or change it as text with update."
        raise PathlockError("INVALID_CONTENT", f"{path} cannot be read as JSON: {error}", hint) from error
