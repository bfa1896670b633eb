"""Stands in for Triton's vllm backend: the same tensors and ways of answering, with no vLLM behind them.

A token is a character. It answers with the text after the prompt's last "say:", or else with a report of the call.
"""

import json
import os
from pathlib import Path

import numpy as np

import triton_python_backend_utils as pb

FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
SWITCHES = ("finish_reason", "logprobs", "num_input_tokens", "num_output_tokens")
KNOWN = {
    *("max_tokens", "temperature", "top_p", "seed", "stop", "logprobs", "ignore_eos", "lora_name"),
    *("structured_outputs", "skip_special_tokens", "spaces_between_special_tokens"),
}


def given(request, name):
    tensor = pb.get_input_tensor_by_name(request, name)
    return tensor and tensor.as_numpy()[0]


def strings(name, text):
    return pb.Tensor(name, np.array([text.encode()], object))


def candidates(character, count):
    """The chosen token comes first, though it has the highest id and is the least likely."""
    others = {rank: (-0.5 * rank, rank, f"top{rank}") for rank in range(1, count + 1)}
    found = {900: (float("-inf") if character == "!" else -7.0, 30, character), **others}
    return {
        id_: dict(zip(("logprob", "rank", "decoded_token"), row, strict=True)) for id_, row in found.items()
    }


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "text_input", "data_type": "TYPE_STRING", "dims": [1]})
        flags = ["stream", "exclude_input_in_output", *(f"return_{name}" for name in SWITCHES)]
        for name in ["sampling_parameters", "embedding_request", *flags]:
            kind = "TYPE_BOOL" if name in flags else "TYPE_STRING"
            config.add_input({"name": name, "data_type": kind, "dims": [1], "optional": True})
        for name in ["text_output", *SWITCHES]:
            kind = "TYPE_UINT32" if name.startswith("num") else "TYPE_STRING"
            config.add_output({"name": name, "data_type": kind, "dims": [1 if "input" in name else -1]})
        config.set_model_transaction_policy({"decoupled": True})
        config.set_max_batch_size(0)
        return config

    def initialize(self, args):
        self.name = args["model_name"]
        self.engine = json.loads(Path(pb.get_model_dir(), "model.json").read_text())
        if self.engine["model"] == "owner/fetched":
            cached = Path(os.environ["HF_HOME"], "hub/models--owner--fetched")
            for revision in ("main", "old"):
                for path, text in [
                    (f"refs/{revision}", f"c0{revision}"),
                    (f"snapshots/c0{revision}/chat_template.jinja", f"say:fetched {revision}"),
                ]:
                    (cached / path).parent.mkdir(parents=True, exist_ok=True)
                    (cached / path).write_text(text)

    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            try:
                task = "embed" if given(request, "embedding_request") else "generate"
                if (task == "embed") != (self.engine.get("runner") == "pooling"):
                    raise ValueError(f"Model {self.name} does not support '{task}' request")
                answers = list(getattr(self, task)(request))
            except Exception as error:
                failure = pb.TritonError(f"Error generating stream: {error}")
                sender.send(pb.InferenceResponse([strings("text_output", "N/A")], failure), FINAL)
                continue
            for at, outputs in enumerate(answers, 1):
                wanted = [
                    o for o in outputs if o.name() == "text_output" or given(request, f"return_{o.name()}")
                ]
                sender.send(pb.InferenceResponse(wanted), FINAL if at == len(answers) else 0)

    def embed(self, request):
        asked = json.loads(given(request, "embedding_request"))
        [size] = asked.get("pooling_params", {}).get("dimensions", [3])
        vector = [len(asked["input"]), 0.5, -2][:size]
        yield [strings("text_output", json.dumps(vector)), self.count(asked["input"])]

    def generate(self, request):
        prompt = given(request, "text_input").decode()
        parameters = json.loads(given(request, "sampling_parameters"))
        if set(parameters) - KNOWN or not isinstance(parameters.get("structured_outputs", ""), str):
            raise AttributeError("'NoneType' object has no attribute 'lora_name'")
        most = self.engine.get("max_model_len", 9999)
        if len(prompt) > most:
            raise ValueError(
                f"The decoder prompt (length {len(prompt)}) is longer than the maximum model length of {most}."
            )
        whole = prompt.split("say:")[-1] if "say:" in prompt else json.dumps({"prompt": prompt, **parameters})
        text = whole[: parameters.get("max_tokens", 16)]
        size = 2 if given(request, "stream") else len(text)
        for start in range(0, len(text), size):
            piece = text[start : start + size]
            reason = None if start + size < len(text) else "stop" if text == whole else "length"
            logprobs = [candidates(character, parameters.get("logprobs", 0)) for character in piece]
            yield [
                strings("text_output", piece),
                strings("finish_reason", str(reason)),
                strings("logprobs", json.dumps(logprobs)),
                self.count(prompt),
                pb.Tensor("num_output_tokens", np.array([len(piece)], np.uint32)),
            ]

    def count(self, prompt):
        """With no dimensions, although it is declared with one."""
        return pb.Tensor("num_input_tokens", np.asarray(len(prompt), np.uint32))
