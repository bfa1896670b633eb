"""The two ends of a stream of responses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

from ._arguments import instance
from ._errors import TritonModelException
from ._response import InferenceResponse

TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1


class InferenceResponseSender:
    """Answers one request, from any thread. The last call must carry the final flag."""

    closed = False

    def __init__(self) -> None:
        self.responses: list[InferenceResponse] = []
        """What was sent, if the request was made by hand, as in a unit test."""

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        """The server gets a copy, so the arrays may be changed as soon as this returns."""
        if flags not in (0, TRITONSERVER_RESPONSE_COMPLETE_FINAL):
            raise TritonModelException("Unable to send response. Unsupported flag provided.")
        if response is not None:
            instance("response", response, InferenceResponse)
        elif not flags:
            raise TritonModelException(
                "Inference Response object must be provided when the response flags is set to zero."
            )
        self._check(response)
        self._deliver(response, bool(flags))
        if flags:
            self.closed = True

    def is_cancelled(self) -> bool:
        return False

    def is_paused(self) -> bool:
        """Whether the reader is behind. A model that serves several requests in turn should skip this one."""
        return False

    async def wait_until_resumed(self) -> None:
        """Returns once the request is not paused. A cancelled request is not."""

    def _check(self, response: InferenceResponse | None) -> None:
        if self.closed:
            raise TritonModelException("Unable to send response. Response sender has been closed.")

    def _deliver(self, response: InferenceResponse | None, final: bool) -> None:
        if response is not None:
            self.responses.append(response)


class ResponseIterator(Iterator[InferenceResponse], ABC):
    """The responses to `exec(decoupled=True)`, as they come. The last may have no outputs."""

    @abstractmethod
    def cancel(self) -> None:
        """Asks the other model to stop. The iterator still runs to its last response."""
