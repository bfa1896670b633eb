"""Sends jobs as unary gRPC calls, or together on one stream."""

from __future__ import annotations

import asyncio
import collections
import json

import grpc
import numpy as np
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import deserialize_bytes_tensor, serialize_byte_tensor

from kit.rpc import grpc_request

from .http_client import Pace
from .jobs import IN_STREAM, Error, Job


def open_channel(address: str, small_buffer: bool = False) -> grpc.aio.Channel:
    """A connection of its own, which retries nothing."""
    options = {
        "max_send_message_length": -1,
        "max_receive_message_length": -1,
        "enable_http_proxy": 0,
        "enable_retries": 0,
        "use_local_subchannel_pool": 1,
        "http2.bdp_probe": int(not small_buffer),
    }
    return grpc.aio.insecure_channel(address, [(f"grpc.{key}", value) for key, value in options.items()])


async def over_calls(channel: grpc.aio.Channel, jobs: list[Job]) -> None:
    """The jobs run side by side."""
    stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)

    async def run(job: Job) -> None:
        for step in range(job.requests):
            try:
                response = await stub.ModelInfer(_encode(job, step))
            except grpc.aio.AioRpcError as error:
                job.errors.append(_error_of(error))
            else:
                if response.id != job.request_id(step):
                    job.answers.reject("wrong", f"it got the response to {response.id}")
                job.answer(_values_of(response))
            job.end_request()

    await asyncio.gather(*map(run, jobs))


async def over_stream(channel: grpc.aio.Channel, jobs: list[Job], pace: Pace | None = None) -> None:
    """Sends every request without waiting for an answer. Sequences take turns, request by request."""
    steps = range(max(job.requests for job in jobs))
    requests = [(job, step) for step in steps for job in jobs if step < job.requests]
    owners = {job.request_id(step): job for job, step in requests}
    # Only decoupled models may answer out of turn.
    turns = collections.deque(job.request_id(step) for job, step in requests if not job.model.decoupled)
    call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(
        _encode(*request) for request in requests
    )
    try:
        while True:
            if pace:
                await pace()
            if (message := await call.read()) is grpc.aio.EOF:
                return
            response = message.infer_response
            job = owners[response.id]
            if job.ended_requests == job.requests:
                job.answers.reject("doubled", "a response came after the final one")
            elif not job.model.decoupled and response.id != (due := turns.popleft()):
                job.answers.reject("misordered", f"{response.id} was answered when {due} was due")
            if message.error_message:
                job.errors.append(Error(IN_STREAM, message.error_message))
            elif response.outputs and job.model.is_language:
                job.answer_text(_text_of(response))
            elif response.outputs:
                job.answer(_values_of(response))
            if response.parameters["triton_final_response"].bool_param:
                job.end_request()
    except grpc.aio.AioRpcError as error:
        for job in jobs:
            job.break_off(_error_of(error))
    finally:
        call.cancel()


def _encode(job: Job, step: int) -> service_pb2.ModelInferRequest:
    if job.model.is_language:
        return _encode_prompt(job)
    request_id, values, parameters = job.send(step)
    if job.model.decoupled:
        parameters["triton_enable_empty_final_response"] = True
    typed = {k: {"bool_param" if isinstance(v, bool) else "int64_param": v} for k, v in parameters.items()}
    tensor = ("X", "INT32", [1, values.size], values.tobytes())
    request = grpc_request(job.model.name, tensor, id=request_id, parameters=typed)
    if job.tag % 4 == 0 and values.size < 10_000:
        request.ClearField("raw_input_contents")
        request.inputs[0].contents.int_contents.extend(values.tolist())
    return request


def _encode_prompt(job: Job) -> service_pb2.ModelInferRequest:
    prompt, settings = job.send_prompt()
    texts = {"text_input": prompt, "sampling_parameters": json.dumps(settings)}
    tensors = (
        (name, "BYTES", [1], serialize_byte_tensor(np.array([text], object)).item())
        for name, text in texts.items()
    )
    return grpc_request(
        job.model.name,
        *tensors,
        ("stream", "BOOL", [1], b"\1"),
        id=job.request_id(0),
        parameters={"triton_enable_empty_final_response": {"bool_param": True}},
    )


def _text_of(response: service_pb2.ModelInferResponse) -> str:
    at = [output.name for output in response.outputs].index("text_output")
    return deserialize_bytes_tensor(response.raw_output_contents[at]).item().decode()


def _values_of(response: service_pb2.ModelInferResponse) -> np.ndarray:
    return np.frombuffer(response.raw_output_contents[0], np.int32)


def _error_of(error: grpc.aio.AioRpcError) -> Error:
    return Error(error.code().name, error.details() or "")
