"""The benchmark's plain model on mosec, reading and writing the same JSON."""

from typing import Any

import numpy as np
from mosec import Server, Worker


class AddOne(Worker):
    def forward(self, data: dict[str, Any]) -> dict[str, Any]:
        (tensor,) = data["inputs"]
        array = np.array(tensor["data"], np.float32) + 1
        return {"outputs": [{**tensor, "name": "OUT", "data": array.tolist()}]}


if __name__ == "__main__":
    server = Server()
    server.append_worker(AddOne)
    server.run()
