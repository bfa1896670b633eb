"""What the sections that measure Triton's compiled ONNX Runtime backend share.

NATIVE_BACKENDS names a folder that holds onnxruntime/libtriton_onnxruntime.so, as /opt/tritonserver/backends
does in NVIDIA's image. For a fair result, link it to the ONNX Runtime in vendor/.
"""

from __future__ import annotations

import os
import shlex

import numpy as np
import tritonclient.grpc

from kit.rpc import grpc_input
from kit.server import Server
from networks import FEEDS


def native_command() -> str | None:
    if folder := os.environ.get("NATIVE_BACKENDS"):
        # Of two such flags, Triton takes the last.
        backends = shlex.quote(f"--backend-directory={folder}")
        return f"env ORT_DISABLE_TELEMETRY=1 {os.environ['REFERENCE_CMD']} {backends}"
    print("Skipped: set NATIVE_BACKENDS to a folder that holds onnxruntime/libtriton_onnxruntime.so.")
    return None


def answer(server: Server, name: str, kind: str) -> np.ndarray:
    with tritonclient.grpc.InferenceServerClient(server.grpc) as client:
        result = client.infer(name, [grpc_input(key, array) for key, array in FEEDS[kind].items()])
    return result.as_numpy(result.get_response().outputs[0].name)
