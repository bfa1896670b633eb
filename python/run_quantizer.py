"""
Writes an int8 copy of an ONNX model, and reports "dynamic" or "static", or else why it cannot.
src/tune/engines/quantize.ts runs it, with the path of a `Request` in JSON.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import sys
from pathlib import Path

import onnxruntime

from despina_quantizer.quantize import Refusal, Request, quantize
from install_requirements import OUTCOME

_FATAL_ONLY = 4


def main() -> int:
    request = Request(**json.loads(Path(sys.argv[1]).read_text()))
    # The terminal is tune's, and the tools' advice is for those who call them.
    logging.disable()
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    try:
        with contextlib.redirect_stdout(None):
            outcome, status = quantize(request), 0
    except Refusal as raised:
        outcome, status = str(raised), 1
    except Exception as raised:
        outcome, status = f"ONNX Runtime cannot quantize the model: {type(raised).__name__}: {raised}", 1
    os.write(OUTCOME, outcome.encode(errors="replace")[:1000])
    return status


if __name__ == "__main__":
    sys.exit(main())
