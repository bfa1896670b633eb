"""
A worker from start to end. The main thread reads the work socket: load, complete, initialize, batches, finalize.
The control thread reads what cannot wait for `execute` to return.
"""

from __future__ import annotations

import faulthandler
import gc
import os
import sys
import threading
from collections.abc import Awaitable
from time import monotonic, perf_counter
from typing import TYPE_CHECKING, Any

from triton_python_backend_utils import TritonError, _cuda, _server_api

from . import process, wire
from .channel import Channel
from .executor import Executor
from .faults import ModelFault, describe
from .incoming import IncomingCalls, IncomingRequest, failure_frame
from .kept_sources import KeptSources
from .loader import complete_config, load_model_class
from .metadata import apply_request_metadata, error_of
from .outgoing import OutgoingCalls
from .server_api import WorkerServerApi
from .shared_memory import SharedMemory

if TYPE_CHECKING:
    from .fork_proxy import ForkProxy
    from .messages import ControlMessage, Load, Settings, WorkMessage
    from .wire import Frame


def run(home: str) -> None:
    """`home` is the folder that holds this package."""
    process.set_up()
    try:
        WorkLoop(home).serve()
    except EOFError:
        os._exit(1)  # The server has gone.


class WorkLoop:
    def __init__(self, home: str) -> None:
        self._home = home
        self._memory = SharedMemory(wire.MEMORY)
        self._channel = Channel(self._memory)
        self._work = wire.FrameReader(wire.WORK, self._memory)
        self._incoming = IncomingCalls(self._channel)
        self._outgoing = OutgoingCalls(self._channel, self._work)
        self._fork_proxy: ForkProxy | None = None
        self._model_class: Any = None
        self._executor: Executor | None = None
        self._finalized = False

    def serve(self) -> None:
        process.when_forked(self._open_fork_proxy, self._disown)
        threading.Thread(target=self._serve_control, name="despina-control", daemon=True).start()
        while not self._finalized:
            self._serve_next()
        process.prepare_to_exit(lambda fault: self._log("warn", fault))

    def _serve_next(self) -> None:
        """One message or one batch. Nothing of it stays referred to while the worker waits for the next."""
        set_aside, incoming = self._outgoing.set_aside, self._incoming
        batch: list[IncomingRequest] = []
        began = 0.0
        while True:
            kind, flags, frame_id, metadata, tensors, outputs = (
                set_aside.popleft() if set_aside else self._work.read()
            )
            if kind == wire.MESSAGE:
                self._channel.send_result(frame_id, self._handle(metadata))
                return
            if kind != wire.REQUEST:
                continue  # The response to a call whose wait was interrupted.
            began = began or perf_counter()
            if metadata is not None and "error" in metadata:
                self._channel.write(failure_frame(frame_id, error_of(metadata)))
            elif not flags & wire.EMPTY:
                batch.append(IncomingRequest(incoming, frame_id, tensors, outputs))
                if metadata is not None:
                    apply_request_metadata(batch[-1], metadata)
            if flags & wire.LAST:
                break
        if incoming.has_failed:  # On another thread, or the check below would have seen it.
            self._exit_if_context_broke()
        if self._memory.start(frame_id) and batch and self._executor is not None:
            self._executor.run(batch, began)
        else:
            self._channel.write(wire.executed_frame(wire.EMPTY, 0, 0, 0))
        self._memory.finish(frame_id)
        if incoming.has_failed:
            self._exit_if_context_broke()

    def _exit_if_context_broke(self) -> None:
        """Only a new process gets a working CUDA context. The server starts one, and gives it what is queued."""
        self._incoming.has_failed = False
        if error := _cuda.fatal_error():
            # The server knows these words: see BROKEN_CONTEXT.
            os.write(wire.CONTROL, f"its CUDA context is broken: {error}".encode())
            os._exit(1)

    def _handle(self, message: WorkMessage) -> object:
        try:
            if message["op"] == "complete":
                return complete_config(self._model_class, message["config"], message["defaultMaxBatchSize"])
            if message["op"] == "initialize":
                return self._initialize(message["settings"])
            if message["op"] == "finalize":
                return self._finalize()
            self._load(message)
            return None
        except BaseException as raised:
            if self._channel.disowned:
                raise
            return TritonError(describe(raised))

    def _load(self, load: Load) -> None:
        self._incoming.model_name = load["name"]
        _server_api.current = WorkerServerApi(load["directory"], self._channel, self._outgoing)
        kept = KeptSources(load["keptSources"])
        self._model_class = load_model_class(load["file"], load["module"], load["folders"], self._home, kept)

    def _initialize(self, settings: Settings) -> dict[str, bool]:
        args = settings["args"]
        instance_name = args["model_instance_name"]
        model = self._model_class()
        if hasattr(model, "initialize"):
            model.initialize(args)
        self._incoming.decoupled = settings["decoupled"]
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
        kind, _, frame_id, metadata, _, _ = frame
        if kind == wire.RESPONSE:
            self._outgoing.responded(frame)
        elif kind == wire.RESULT:
            self._channel.settle(frame_id, metadata)
        else:
            self._handle_control(metadata, frame_id)

    def _handle_control(self, message: ControlMessage, frame_id: int) -> None:
        if message["op"] == "cancel":
            self._incoming.cancel(message["id"])
        elif message["op"] == "pause":
            self._incoming.set_paused(message["id"], message["paused"])
        elif message["op"] == "contended":
            self._incoming.contended_since = monotonic() if message["contended"] else None
        elif message["op"] == "stack":
            faulthandler.dump_traceback(wire.CONTROL)
            if self._executor is not None:
                os.write(wire.CONTROL, self._executor.describe_tasks().encode(errors="replace"))
        elif message["op"] == "ping":
            self._channel.send_result(frame_id, None)
        elif message["op"] == "trim":
            self._channel.send_result(frame_id, self._memory.trim())
        elif message["op"] == "ready":
            # On a thread of its own, because the model may take long, or ask the server something.
            threading.Thread(
                target=lambda: self._channel.send_result(frame_id, self._is_ready()), daemon=True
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
        self._channel.notify(
            {"op": "log", "level": level, "message": f"model '{self._incoming.model_name}' {about_model}"}
        )

    def _open_fork_proxy(self) -> None:
        from .fork_proxy import ForkProxy

        self._fork_proxy = ForkProxy(_server_api.current)

    def _disown(self) -> None:
        _server_api.current = (
            _server_api.ServerApi() if self._fork_proxy is None else self._fork_proxy.api_for_child()
        )
        self._channel.disown()
        self._memory.disown()
