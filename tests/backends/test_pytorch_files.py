"""A TorchScript model's file is its generation's own."""

import shutil
from pathlib import Path

from test_pytorch import PYTORCH, ports

from kit.repository import parameters, write_model
from kit.rest import infer, outputs, tensor
from kit.waiting import until

WITHOUT_JIT_LOAD = """
import contextlib
with contextlib.suppress(ImportError, AttributeError):
    import torch
    del torch.jit.load
"""


def test_a_replacement_runs_the_file_that_was_loaded(repository, serve, scripts, torch_path):
    # The environment is found from the model's folder in the repository, not from the copy.
    (repository.parent / "environment").symlink_to(Path(torch_path.split(":")[0]).parent)
    environment = parameters(EXECUTION_ENV_PATH="$$TRITON_MODEL_DIRECTORY/../../environment")
    file = write_model(repository, "m", PYTORCH + ports("left right", "sum") + environment) / "model.pt"
    shutil.copyfile(scripts / "Arithmetic.pt", file)
    # As in PyTorch 2.16, whichever release this is.
    (repository.parent / "sitecustomize.py").write_text(WITHOUT_JIT_LOAD)
    server = serve(env={"PYTHONPATH": str(repository.parent)})
    file.write_bytes(b"")
    (worker,) = (process for process in server.processes() if "run_worker.py" in process.cmdline()[-1])
    worker.kill()
    until(lambda: "has been replaced" in server.log())
    answer = infer(server, "m", tensor("left", "INT32", [4]), tensor("right", "INT32", [3]))
    assert outputs(answer) == {"sum": [7]}
