"""
A worker's life. The main thread reads the work socket: load, complete, initialize, batches, finalize.
The control thread reads what cannot wait for `execute` to return.
"""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Awaitable
from time import perf_counter
from typing import TYPE_CHECKING, Any

from triton_python_backend_utils import TritonError, _link

from . import process, wire
from .channel import Channel
from .executor import Executor
from .faults import ModelFault, describe
from .incoming import IncomingCalls, IncomingRequest, failure_frame
from .link import ServerLink
from .loader import complete_config, load_model_class
from .notes import apply_request_note, error_of
from .outgoing import OutgoingCalls
from .shared_memory import SharedMemory

if TYPE_CHECKING:
    from .relay import Relay
    from .wire import Frame


def run(home: str) -> None:
    """`home` is the folder that holds this package."""
    process.settle_in()
    try:
        Session(home).serve()
    except EOFError:
        os._exit(1)  # The server has gone.


class Session:
    def __init__(self, home: str) -> None:
        self._home = home
        self._memory = SharedMemory(wire.MEMORY)
        self._channel = Channel(self._memory)
        self._work = wire.FrameReader(wire.WORK, self._memory)
        self._incoming = IncomingCalls(self._channel)
        self._outgoing = OutgoingCalls(self._channel, self._work)
        self._relay: Relay | None = None
        self._model_class: Any = None
        self._executor: Executor | None = None
        self._finalized = False

    def serve(self) -> None:
        process.when_forked(self._open_relay, self._disown)
        threading.Thread(target=self._serve_control, name="despina-control", daemon=True).start()
        while not self._finalized:
            self._serve_next()
        process.prepare_to_exit(lambda fault: self._log("warn", fault))

    def _serve_next(self) -> None:
        """One question or one batch. Nothing of it stays referred to while the worker waits for the next."""
        set_aside, incoming = self._outgoing.set_aside, self._incoming
        batch: list[IncomingRequest] = []
        began = 0.0
        while True:
            kind, flags, frame_id, note, tensors, outputs = (
                set_aside.popleft() if set_aside else self._work.read()
            )
            if kind == wire.ASK:
                self._channel.answer(frame_id, self._outcome(**note))
                return
            if kind != wire.REQUEST:
                continue  # The response to a call whose wait was interrupted.
            began = began or perf_counter()
            if note is not None and "error" in note:
                self._channel.write(failure_frame(frame_id, error_of(note)))
            elif not flags & wire.EMPTY:
                batch.append(IncomingRequest(incoming, frame_id, tensors, outputs))
                if note is not None:
                    apply_request_note(batch[-1], note)
            if flags & wire.LAST:
                break
        if self._memory.start(frame_id) and batch and self._executor is not None:
            self._executor.run(batch, began)
        else:
            self._channel.write(wire.executed_frame(wire.EMPTY, 0, 0, 0))
        self._memory.finish(frame_id)

    def _outcome(self, op: str, **arguments: Any) -> object:
        try:
            return getattr(self, f"_{op}")(**arguments)
        except BaseException as raised:
            if self._channel.disowned:
                raise
            return TritonError(describe(raised))

    def _load(self, name: str, file: str, module: str, folders: list[str], directory: str) -> None:
        self._incoming.model_name = name
        _link.current = ServerLink(directory, self._channel, self._outgoing)
        self._model_class = load_model_class(file, module, folders, self._home)

    def _complete(self, config: str) -> str | None:
        return complete_config(self._model_class, config)

    def _initialize(self, args: dict[str, str], decoupled: bool) -> dict[str, bool]:
        instance_name = args["model_instance_name"]
        model = self._model_class()
        if hasattr(model, "initialize"):
            model.initialize(args)
        self._incoming.decoupled = decoupled
        self._executor = self._outgoing.executor = Executor(model, instance_name, self._incoming)
        return {"judgesReadiness": hasattr(model, "is_ready")}

    def _finalize(self) -> TritonError | None:
        """The model is dropped before the answer, so that its destructors still have the log and metrics."""
        self._finalized = True
        executor, self._executor, self._outgoing.executor = self._executor, None, None
        failure = None
        if executor is not None:
            try:
                if hasattr(executor.model, "finalize"):
                    executor.model.finalize()
            except BaseException as raised:
                failure = TritonError(describe(raised))
            executor.close()
        gc.collect()
        return failure

    def _serve_control(self) -> None:
        self._channel.control_thread = threading.get_ident()
        control = wire.FrameReader(wire.CONTROL, self._memory)
        try:
            while True:
                self._take_control(control.read())
        except EOFError:
            os._exit(1)
        except BaseException:
            # Without this thread the model would wait for ever; a new worker takes over.
            sys.excepthook(*sys.exc_info())
            os._exit(1)

    def _take_control(self, frame: Frame) -> None:
        kind, _, frame_id, note, _, _ = frame
        if kind == wire.RESPONSE:
            self._outgoing.responded(frame)
        elif kind == wire.ANSWER:
            self._channel.answered(frame_id, note)
        elif note["op"] == "cancel":
            self._incoming.cancel(note["id"])
        elif note["op"] == "pause":
            self._incoming.set_paused(note["id"], note["paused"])
        elif note["op"] == "trim":
            self._channel.answer(frame_id, self._memory.trim())
        elif note["op"] == "ready":
            # On a thread of its own, because the model may take long, or ask the server something.
            threading.Thread(
                target=lambda: self._channel.answer(frame_id, self._is_ready()), daemon=True
            ).start()

    def _is_ready(self) -> bool:
        executor = self._executor
        if executor is None:
            return False
        try:
            verdict = executor.model.is_ready()
            if isinstance(verdict, Awaitable):
                verdict = executor.event_loop().finish(verdict)
            if not isinstance(verdict, bool):
                raise ModelFault("is_ready() must return a boolean value")
        except BaseException as raised:
            self._log("error", f"is not ready: {describe(raised)}")
            return False
        return verdict

    def _log(self, level: str, about_model: str) -> None:
        self._channel.tell("log", level=level, message=f"model '{self._incoming.model_name}' {about_model}")

    def _open_relay(self) -> None:
        from .relay import Relay

        self._relay = Relay(_link.current)

    def _disown(self) -> None:
        _link.current = _link.Link() if self._relay is None else self._relay.link_for_child()
        self._channel.disown()
        self._memory.disown()
