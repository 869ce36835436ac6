"""A direct line from each worker to the driver.

Ray Train's own `report` is a barrier across ranks that is polled every two seconds. This costs a step
nothing, and its closing tells either side at once that the other is gone.
"""

import queue
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener

from pydantic import TypeAdapter

from finetune_api.reasons import Reason
from finetune_runtime.engine.events import AttemptEnded, Event, Notify, ValidationFinished, WorkerStarted
from finetune_runtime.run_folder.checkpoints import Validation
from finetune_runtime.utils.threads import in_background

_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
_DUMP_STACK = b"?"
_SHUT_DOWN = b"."
_SAVE_AND_STOP = b"!"
_ANSWERS = (b"-", b"+")


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    key: bytes


class ControlServer:
    def __init__(self, host: str, workers: int, notify: Notify) -> None:
        key = secrets.token_bytes(32)
        self._listener = Listener((host, 0), backlog=workers, authkey=key)
        self.address = Address(host, int(self._listener.address[1]), key)
        self._notify = notify
        self._connections: list[Connection] = []
        self._telling = threading.Lock()
        self._closed = False
        in_background(self._accept, workers)

    def request_stack_dumps(self) -> None:
        self._tell_all(_DUMP_STACK)

    def ask_to_stop(self) -> None:
        self._tell_all(_SAVE_AND_STOP)

    def answer_should_continue(self, go_on: bool) -> None:
        self._tell_all(_ANSWERS[go_on])

    def shutdown(self) -> None:
        self._closed = True
        self._tell_all(_SHUT_DOWN)

    def _tell_all(self, word: bytes) -> None:
        for connection in self._connections:
            with self._telling, suppress(OSError):
                connection.send_bytes(word)

    def _accept(self, workers: int) -> None:
        with self._listener:
            while len(self._connections) < workers:
                with suppress(AuthenticationError, EOFError, ConnectionError):
                    self._connections.append(self._listener.accept())
                    in_background(self._receive, self._connections[-1])
                if self._closed:
                    self._tell_all(_SHUT_DOWN)

    def _receive(self, connection: Connection) -> None:
        who = "A worker"
        with connection, suppress(EOFError, OSError):
            while True:
                event = _EVENT.validate_json(connection.recv_bytes())
                if isinstance(event, WorkerStarted):
                    who = f"Rank {event.rank} on {event.host}"
                self._notify(event)
        self._notify(AttemptEnded(reason=Reason.WORKER_LOST, message=f"{who} died."))


class ControlClient:
    def __init__(self, address: Address) -> None:
        self._connection = Client((address.host, address.port), authkey=address.key)
        self._sending = threading.Lock()
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self.told_to_stop = False

    def should_continue(self, validation: Validation) -> bool:
        self.send(ValidationFinished(validation=validation))
        return self._answers.get()

    def send(self, event: Event) -> None:
        with self._sending, suppress(OSError):  # `wait_for_shutdown` deals with a driver that is gone
            self._connection.send_bytes(event.model_dump_json().encode())

    def wait_for_shutdown(self, answer: Callable[[], Event]) -> None:
        """Answers the driver's questions until it lets the worker go, or dies."""
        with suppress(EOFError, OSError):
            while (word := self._connection.recv_bytes()) != _SHUT_DOWN:
                if word == _DUMP_STACK:
                    self.send(answer())
                elif word == _SAVE_AND_STOP:
                    self.told_to_stop = True
                else:
                    self._answers.put(bool(_ANSWERS.index(word)))

    def close(self) -> None:
        self._connection.close()
