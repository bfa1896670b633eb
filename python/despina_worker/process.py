"""The worker as a process: its descriptors, its signals, its forks and its end."""

from __future__ import annotations

import atexit
import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from .wire import CONTROL, MEMORY, REPLY, WORK

_STOP_SIGNALS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_LINGER_SECS = 1


def set_up() -> None:
    for descriptor in (WORK, CONTROL, MEMORY, REPLY):
        os.set_inheritable(descriptor, False)
        os.set_blocking(descriptor, True)
    faulthandler.enable(CONTROL)
    faulthandler.register(signal.SIGQUIT, CONTROL)
    for number in _STOP_SIGNALS:
        signal.signal(number, _leave_it_to_the_server)


def when_forked(prepare: Callable[[], None], disown: Callable[[], None]) -> None:
    """
    The worker calls `prepare` before its first fork. A child calls `disown` once, and gets back the usual
    answers to signals.
    """
    masks = threading.local()
    is_worker = True
    preparing = threading.Lock()
    prepared = False

    def prepare_once() -> None:
        nonlocal prepared
        if not prepared:
            with preparing:
                if not prepared:
                    prepare()
                    prepared = True

    def hold_signals() -> None:
        # One that reached the child before its handlers were back would be lost.
        masks.saved = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)

    def release_signals() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.saved)

    def in_child() -> None:
        nonlocal is_worker
        if is_worker:
            is_worker = False  # A grandchild may have other files under the same descriptors.
            disown()
        for number, usual in _STOP_SIGNALS.items():
            if signal.getsignal(number) is _leave_it_to_the_server:
                signal.signal(number, usual)
        release_signals()

    os.register_at_fork(before=prepare_once)
    os.register_at_fork(before=hold_signals, after_in_parent=release_signals, after_in_child=in_child)


def prepare_to_exit(warn: Callable[[str], None]) -> None:
    """Python's exit runs the model's exit handlers, but first waits for all its children and threads."""
    if "multiprocessing.process" in sys.modules:
        for child in sys.modules["multiprocessing.process"].active_children():
            child.terminate()
    if _lingering_threads():
        threading.Thread(target=_exit_despite_threads, args=(warn,), daemon=True).start()


def _leave_it_to_the_server(number: int, frame: object) -> None:
    """The server decides when a model stops. SIG_IGN would pass on to the programs that the model runs."""


def _lingering_threads() -> list[str]:
    return [t.name for t in threading.enumerate() if not t.daemon and t is not threading.main_thread()]


def _exit_despite_threads(warn: Callable[[str], None]) -> None:
    time.sleep(_LINGER_SECS)
    if names := _lingering_threads():
        warn(f"left threads running ({', '.join(names)}). Stop them in finalize(), or make them daemons.")
        atexit._run_exitfuncs()
        os._exit(0)
