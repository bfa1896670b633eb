"""The benchmark's plain model on MLServer."""

from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class AddOne(MLModel):
    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        array = NumpyCodec.decode_input(payload.inputs[0]) + 1
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("OUT", array)])
