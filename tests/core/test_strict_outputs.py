"""Outputs that break their declaration are logged once, and refused under --strict-outputs."""

import pytest

from kit.lab import post_x
from kit.rest import assert_error

HOOKS = """
def on_execute(self, requests, inputs):
    outputs = [
        [pb_utils.Tensor("Y", np.array([7], np.int32))],
        [pb_utils.Tensor("Y", np.array([7], np.float32))],
        [pb_utils.Tensor("Y", np.array([7, 8], np.int32))],
        [],
    ]
    return [pb_utils.InferenceResponse(outputs[inputs[0][0]])]
"""
FAULTS = {
    1: "returned output 'Y' as FP32, but declares INT32",
    2: "returned output 'Y' with shape [2], but declares [1]",
    3: "did not return output 'Y'",
}


@pytest.mark.parametrize("strict", [False, True])
def test_each_fault_is_logged_once_for_each_model(lab, serve, strict):
    for x in FAULTS:
        lab.model(f"m{x}", hooks=HOOKS)
    server = serve(f"--strict-outputs={strict}".lower())
    for x, fault in FAULTS.items():
        assert post_x(server, f"m{x}", 0).status_code == 200
        assert f"model 'm{x}' {fault}" not in server.log()
        for _ in range(2):
            response = post_x(server, f"m{x}", x)
            if strict:
                assert_error(response, 500, fault)
            else:
                assert response.status_code == 200
        assert post_x(server, f"m{x}", 0).status_code == 200
    assert server.stop() == 0
    assert [server.log().count(f"model 'm{x}' {fault}") for x, fault in FAULTS.items()] == [1, 1, 1]
