"""Models that call each other, and that the OpenAI routes can serve."""

from kit.models import model_source
from kit.repository import port, scheduling, step, write_model

PORTS = port("input", "text_input", "", "STRING", "1") + port("output", "text_output", "", "STRING", "1")
EMBEDDING = port("input", "text", "", "STRING", "1") + port("output", "embedding", "", "FP32")


def chain(repository):
    """`pipeline` runs `caller`, which calls `leaf`, which answers with its trace's context or fails at "boom"."""
    leaf = """
        word = value(request, "text_input")[0]
        if word == b"boom":
            return pb.InferenceResponse(error=pb.TritonError("went boom"))
        time.sleep(0.05 if word == b"slow" else 0)
        return reply(text_output=text(request.trace().get_context() or "null"))
    """
    caller = """
        call = pb.InferenceRequest(
            model_name="leaf", inputs=request.inputs(), requested_output_names=["text_output"], trace=request.trace()
        )
        return call.exec()
    """
    write_model(repository, "leaf", f'backend: "python" {PORTS}', model_source(leaf))
    write_model(repository, "caller", f'backend: "python" {PORTS}', model_source(caller))
    wiring = step("caller", {"text_input": "text_input"}, {"text_output": "text_output"})
    write_model(repository, "pipeline", f'platform: "ensemble" {PORTS} {scheduling(wiring)}')


def embedder(repository):
    source = model_source("return reply(embedding=np.ones(3, np.float32))")
    write_model(repository, "embedder", f'backend: "python" {EMBEDDING}', source)
