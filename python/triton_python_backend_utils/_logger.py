from __future__ import annotations

from enum import Enum

from . import _server_api
from ._arguments import instance, text


class Logger:
    """Writes to the server's log, under the server's settings."""

    class LogLevel(Enum):
        INFO = "info"
        WARNING = "warn"
        ERROR = "error"
        VERBOSE = "verbose"

    INFO = LogLevel.INFO
    WARNING = LogLevel.WARNING
    ERROR = LogLevel.ERROR
    VERBOSE = LogLevel.VERBOSE

    @staticmethod
    def log(message: str, level: LogLevel = LogLevel.INFO) -> None:
        _server_api.current.log(instance("level", level, Logger.LogLevel).value, text("message", message))

    @staticmethod
    def log_info(message: str) -> None:
        Logger.log(message, Logger.INFO)

    @staticmethod
    def log_warn(message: str) -> None:
        Logger.log(message, Logger.WARNING)

    @staticmethod
    def log_error(message: str) -> None:
        Logger.log(message, Logger.ERROR)

    @staticmethod
    def log_verbose(message: str) -> None:
        Logger.log(message, Logger.VERBOSE)
