import hashlib
import os
import subprocess
import sys

import pytest

from kit.command import serving
from kit.server import CHECKOUT

# Set before any client library is imported: none may fetch tables or tokenizers, or report on its use.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGCHAIN_TRACING_V2="false",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_MODE="PRODUCTION",  # Or it would read a .env file.
    OTEL_SDK_DISABLED="true",
)


@pytest.fixture(scope="session")
def smollm_file():
    """Converted once for each version of the converter."""
    converter = CHECKOUT / "examples/chat/convert.py"
    file = CHECKOUT / ".cache/gguf" / hashlib.sha256(converter.read_bytes()).hexdigest()[:12] / "smollm2.gguf"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        unfinished = file.with_suffix(".part")
        subprocess.run([sys.executable, converter, unfinished], check=True)
        unfinished.rename(file)
    return file


@pytest.fixture(scope="module")
def smollm(smollm_file, tmp_path_factory):
    """`despina serve smollm2.gguf`, with no settings."""
    with serving(smollm_file, tmp_path_factory.mktemp("smollm")) as server:
        yield server.wait()
