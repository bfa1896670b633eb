"""A model to upload to a bucket, and the server's copies of it."""

import glob

from kit.models import model_source
from kit.repository import config
from kit.rest import infer, outputs, tensor

# Adds the number in its file `weights`. Like many models, it writes to its own folder.
ADDER = model_source(
    'return reply(Y=value(request, "X") + self.number)',
    """
    import pathlib
    here = pathlib.Path(__file__).parent
    self.number = int((here / "weights").read_text())
    (here / "started").write_text(str(time.time()))
    """,
)


def adder(name, number, *extra, **parameters):
    return {
        f"models/{name}/1/model.py": ADDER,
        f"models/{name}/1/weights": weights(number),
        f"models/{name}/config.pbtxt": config(*extra, **parameters),
    }


def weights(number):
    return str(number).ljust(100_000)


def added(server, name):
    return outputs(infer(server, name, tensor("X", "INT32", [0], [1, 1])))["Y"][0]


def copies(mount, name="*"):
    """Unlike Path.glob, this passes over a folder that the server removes meanwhile."""
    return [mount / path for path in glob.glob(f"despina-*/*/{name}/config.pbtxt", root_dir=mount)]
