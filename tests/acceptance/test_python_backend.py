"""What a model.py sees and may do: its life cycle and triton_python_backend_utils."""

import json
from pathlib import Path

import numpy as np
import pytest

from kit.calls import message
from kit.flags import LOAD_ALL
from kit.repository import config, instances, port
from kit.rig import Rig
from kit.rig_models import SCRIPTED
from kit.waiting import until

PORTS = (
    port("input", "TEXT", "optional: true", "STRING")
    + port("input", "HALF", "optional: true", "BF16")
    + port("output", "TEXT_OUT", data_type="STRING")
    + port("output", "HALF_OUT", data_type="BF16")
    + port("output", "Z", dims="-1, -1")
)
PAIRS = "dynamic_batching { preferred_batch_size: 2 max_queue_delay_microseconds: 20000000 }"
MATRIX = np.arange(6, dtype=np.int32).reshape(2, 3)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("python")) as rig:
        folder = rig.add("scripted", config(PORTS, batch=0, colour="teal"), SCRIPTED, version=3)
        (folder / "beside_code.py").write_text("WHERE = 'version folder'")
        (folder.parent / "beside_config.py").write_text("WHERE = 'model folder'")
        rig.add("pairs", config(PAIRS), SCRIPTED)
        yield rig.start(*LOAD_ALL)


class TestLifeCycle:
    def test_initialize_arguments(self, rig):
        args = rig.evaluate("return self.args")
        assert all(isinstance(value, str) for value in args.values())
        del args["model_config"]
        assert args == {
            "model_name": "scripted",
            "model_version": "3",
            "model_repository": str(rig.repository / "scripted"),
            "model_instance_name": "scripted_0",
            "model_instance_kind": "CPU",
            "model_instance_device_id": "0",
        }

    def test_model_config_argument_has_numbers_and_defaults(self, rig):
        given = json.loads(rig.evaluate("return self.args['model_config']"))
        x = given["input"][0]
        assert (x["name"], x["data_type"], x["dims"], x["optional"]) == ("X", "TYPE_INT32", [-1, -1], False)
        assert given["max_batch_size"] == 0
        assert given["parameters"] == {"colour": {"string_value": "teal"}}
        assert [(g["kind"], g["count"]) for g in given["instance_group"]] == [("KIND_CPU", 1)]
        assert "dynamic_batching" not in given

    def test_get_model_dir_is_the_version_folder(self, rig):
        assert rig.evaluate("return pb.get_model_dir()") == str(rig.repository / "scripted" / "3")

    def test_imports_from_the_version_folder_and_the_model_folder(self, rig):
        body = """
            import beside_code, beside_config
            from . import beside_code as relative
            return [beside_code.WHERE, beside_config.WHERE, relative.WHERE]
        """
        assert rig.evaluate(body) == ["version folder", "model folder", "version folder"]

    def test_default_model_filename_names_the_source_file(self, rig):
        folder = rig.add("renamed", config('default_model_filename: "entry.py"', plus=4))
        (folder / "model.py").rename(folder / "entry.py")
        assert rig.load("renamed").ok
        assert rig.infer("renamed", 1).y == 5

    def test_each_instance_is_initialized_and_finalized_once(self, rig):
        source = """
            class TritonPythonModel:
                def initialize(self, args):
                    self.name = args["model_instance_name"]
                    note("begun", self.name)

                def execute(self, requests):
                    return [reply(Y=0) for _ in requests]

                def finalize(self):
                    note("ended", self.name)
        """
        rig.deploy("mortal", config(instances(2)), source)
        assert sorted(rig.journal("begun")) == ["mortal_0_0", "mortal_0_1"]
        assert rig.journal("ended") == []
        rig.unload("mortal")
        assert sorted(rig.journal("ended")) == ["mortal_0_0", "mortal_0_1"]

    @pytest.mark.parametrize(
        ("name", "source", "word"),
        [
            ("bad_syntax", "def broken(:", "SyntaxError"),
            ("bad_import", "import no_such_package", "no_such_package"),
            ("no_class", "class Other: pass", "TritonPythonModel"),
            (
                "bad_start",
                "class TritonPythonModel:\n def initialize(self, args): raise OSError('damp')",
                "damp",
            ),
        ],
        ids=["syntax", "import", "class", "initialize"],
    )
    def test_a_broken_model_fails_to_load_and_says_why(self, rig, name, source, word):
        rig.add(name, config(), source)
        response = rig.load(name)
        assert response.status_code == 400
        assert word in response.json()["error"]
        assert not rig.ready(name)

    @pytest.mark.beyond("added after 2.51")
    def test_is_ready_decides_readiness(self, rig):
        source = """
            class TritonPythonModel:
                def is_ready(self):
                    return not closed("moody", "ready")

                def execute(self, requests):
                    return [reply(Y=1) for _ in requests]
        """
        rig.deploy("moody", config(), source)
        assert rig.ready("moody")
        with rig.gate("moody", "ready"):
            assert not rig.ready("moody")
        assert rig.ready("moody")

    def test_a_python_based_backend_serves_models_that_have_no_code(self, rig, tmp_path):
        backends = tmp_path / "backends"
        (backends / "homemade").mkdir(parents=True)
        # Triton looks for its Python backend in the same folder, so link the one that is running.
        (backends / "python").symlink_to(Path(rig.evaluate("return pb.__file__")).parent)
        with Rig(tmp_path) as other:
            (backends / "homemade" / "model.py").write_text(other.source(SCRIPTED))
            folder = other.add("codeless", config().replace('"python"', '"homemade"'), None)
            other.start(f"--backend-directory={backends}")
            assert other.evaluate("return pb.get_model_dir()", model="codeless") == str(folder)
            served = other.get("codeless", "config").json()
            assert (served["backend"], served["runtime"]) == ("homemade", "model.py")


def completing(*statements):
    """A model that answers Y = X, and whose auto_complete_config runs the statements on `c`."""
    return f"""
        class TritonPythonModel:
            @staticmethod
            def auto_complete_config(c):
                {"; ".join(statements)}
                return c

            def execute(self, requests):
                return [reply(Y=array(r)) for r in requests]
    """


class TestAutoComplete:
    def test_a_model_needs_no_configuration_file(self, rig):
        source = completing(
            "c.add_input({'name': 'X', 'data_type': 'TYPE_INT32', 'dims': [-1]})",
            "c.add_input({'name': 'W', 'data_type': 'TYPE_FP32', 'dims': [2], 'optional': True})",
            "c.add_output({'name': 'Y', 'data_type': 'TYPE_INT32', 'dims': [-1]})",
            "c.set_max_batch_size(4)",
            "c.set_dynamic_batching()",
        )
        rig.deploy("bare", None, source)
        served = rig.get("bare", "config").json()
        assert (served["backend"], served["max_batch_size"]) == ("python", 4)
        assert [(i["name"], i["dims"], i["optional"]) for i in served["input"]] == [
            ("X", [-1], False),
            ("W", [2], True),
        ]
        assert "dynamic_batching" in served
        assert rig.infer("bare", MATRIX)["Y"] == MATRIX.tolist()

    def test_it_reads_and_extends_the_configuration_file(self, rig):
        source = completing(
            "note('completing', c.as_dict())",
            "c.add_input({'name': 'X', 'data_type': 'TYPE_INT32', 'dims': [-1]})",
            "c.add_output({'name': 'Z', 'data_type': 'TYPE_BOOL', 'dims': [1]})",
            "c.set_model_transaction_policy({'decoupled': True})",
        )
        rig.deploy("extended", config(instances(2)), source)
        [given] = rig.journal("completing")
        assert (given["name"], given["max_batch_size"]) == ("extended", 8)
        served = rig.get("extended", "config").json()
        assert [p["name"] for p in served["input"] + served["output"]] == ["X", "Y", "Z"]
        assert served["model_transaction_policy"] == {"decoupled": True}
        assert "dynamic_batching" not in served

    def test_conflicts_with_the_file_raise_value_error(self, rig):
        attempts = [
            "c.add_input({'name': 'X', 'data_type': 'TYPE_FP32', 'dims': [-1]})",
            "c.add_output({'name': 'Y', 'data_type': 'TYPE_INT32', 'dims': [2, 2]})",
            "c.add_input({'name': 'W', 'dims': [1]})",
            "c.add_output({'name': 'W', 'data_type': 'TYPE_INT32', 'dims': [1], 'shade': 1})",
            "c.set_max_batch_size(2)",
            "c.set_dynamic_batching()",
        ]
        source = completing(
            *(f"note('conflicts', raised(lambda: {attempt}))" for attempt in attempts), attempts[0]
        )
        rig.add("conflicting", config("sequence_batching {}"), source)
        assert rig.load("conflicting").status_code == 400
        assert rig.journal("conflicts") == ["ValueError"] * len(attempts)


class TestTensors:
    def test_accessors(self, rig):
        body = """
            x = pb.get_input_tensor_by_name(request, "X")
            return [isinstance(x, pb.Tensor), x.name(), x.shape(), x.is_cpu(), str(x.as_numpy().dtype)]
        """
        assert rig.evaluate(body, MATRIX) == [True, "X", [2, 3], True, "int32"]

    def test_type_numbers_and_conversions(self, rig):
        body = """
            names = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 STRING".split()
            types = [np.dtype(pb.triton_string_to_numpy("TYPE_" + name)).type for name in names]
            return {
                "numpy": [np.dtype(t).name for t in types],
                "to triton": [pb.numpy_to_triton_type(t) for t in types],
                "back": [pb.triton_to_numpy_type(n) for n in range(1, 14)] == types,
            }
        """
        assert rig.evaluate(body) == {
            "numpy": [
                "bool",
                "uint8",
                "uint16",
                "uint32",
                "uint64",
                "int8",
                "int16",
                "int32",
                "int64",
                "float16",
                "float32",
                "float64",
                "object",
            ],
            "to triton": list(range(1, 14)),
            "back": True,
        }

    @pytest.mark.beyond("in Triton this method always raises TypeError")
    def test_triton_dtype_is_the_type_number(self, rig):
        assert rig.evaluate("return int(request.inputs()[0].triton_dtype())") == 8

    @pytest.mark.parametrize("view", ["x.T", "x[::-1, ::2]", "np.broadcast_to(x[0], (2, 3))", "x[:0]"])
    def test_any_view_is_sent_in_row_major_order(self, rig, view):
        rig.script(f"x = array(request); return [reply(Y={view})]")
        got = rig.infer("scripted", MATRIX).outputs["Y"]
        np.testing.assert_array_equal(got, eval(view, {"x": MATRIX, "np": np}), strict=True)

    def test_inputs_are_writable(self, rig):
        rig.script("array(request)[0, 0] = 50; return [reply(Y=array(request))]")
        assert rig.infer("scripted", [[1, 2]])["Y"] == [[50, 2]]

    def test_a_tensor_wraps_its_array_without_copying(self, rig):
        rig.script("y = np.zeros((1, 1), np.int32); response = reply(Y=y); y += 5; return [response]")
        assert rig.infer("scripted").y == 5

    def test_a_kept_tensor_outlives_its_request(self, rig):
        rig.evaluate("self.kept = pb.get_input_tensor_by_name(request, 'X')", np.full((4, 256), 7, np.int32))
        for value in range(3):
            body = "return np.unique(self.kept.as_numpy()).tolist()"
            assert rig.evaluate(body, np.full((4, 256), value, np.int32)) == [7]

    def test_a_kept_array_outlives_its_request(self, rig):
        rig.evaluate("self.kept = array(request)", np.full((4, 256), 7, np.int32))
        for value in range(3):
            assert rig.evaluate(
                "return np.unique(self.kept).tolist()", np.full((4, 256), value, np.int32)
            ) == [7]

    def test_an_input_can_be_returned_under_another_name_at_any_size(self, rig):
        rig.script("return [reply(Y=array(request), Z=array(request) + 1)]")
        for rows in (1, 3000, 2):
            x = np.arange(rows * 1000, dtype=np.int32).reshape(rows, 1000)
            outputs = rig.infer("scripted", x).outputs
            assert np.array_equal(outputs["Y"], x) and np.array_equal(outputs["Z"], x + 1)

    def test_string_inputs_are_object_arrays_of_bytes(self, rig):
        text = np.array([b"", "h\u00e9".encode(), b"\xff\x00"], object)
        body = "text = array(request, 'TEXT'); return [text.dtype.name, [item.hex() for item in text]]"
        assert rig.evaluate(body, {"X": 0, "TEXT": text}) == ["object", ["", "68c3a9", "ff00"]]

    @pytest.mark.parametrize(
        ("expression", "expected"),
        [
            (
                r"np.array(['h\xe9', b'\xff\x00', 12, None], object)",
                [b"h\xc3\xa9", b"\xff\x00", b"12", b"None"],
            ),
            ("np.array([b'a', b'long'], np.bytes_)", [b"a", b"long"]),
        ],
        ids=["objects", "fixed width bytes"],
    )
    def test_string_outputs(self, rig, expression, expected):
        rig.script(f"return [reply(TEXT_OUT={expression})]")
        assert rig.infer("scripted")["TEXT_OUT"] == expected

    def test_unusable_tensors_are_refused(self, rig):
        body = """
            return [
                raised(lambda: pb.Tensor("", np.zeros(1))),
                raised(lambda: pb.Tensor("T", np.zeros(1, np.complex64))),
                raised(lambda: pb.Tensor("T", np.array(["fixed width text"]))),
                raised(lambda: pb.Tensor("T", np.array([b"a"], object)).to_dlpack()),
                raised(lambda: pb.Tensor.from_dlpack("T", np.zeros((2, 3)).T)),
                raised(lambda: pb.Tensor("T", [1, 2])),
            ]
        """
        assert rig.evaluate(body) == ["TritonModelException"] * 5 + ["TypeError"]

    def test_dlpack_export(self, rig):
        body = """
            x = pb.get_input_tensor_by_name(request, "X")
            return [np.from_dlpack(x).tolist(), x.__dlpack_device__()]
        """
        assert rig.evaluate(body, MATRIX) == [MATRIX.tolist(), [1, 0]]

    def test_dlpack_import_takes_objects_and_capsules(self, rig):
        rig.script("""
            x = pb.get_input_tensor_by_name(request, "X")
            y, z = pb.Tensor.from_dlpack("Y", x), pb.Tensor.from_dlpack("Z", x.to_dlpack())
            return [pb.InferenceResponse([y, z])]
        """)
        reply = rig.infer("scripted", MATRIX)
        assert reply["Y"] == reply["Z"] == MATRIX.tolist()

    @pytest.mark.beyond("in Triton 2.51 the model's process crashes")
    def test_dlpack_import_of_a_numpy_array(self, rig):
        rig.deploy("importer", config(), SCRIPTED)
        rig.script(
            "return [pb.InferenceResponse([pb.Tensor.from_dlpack('Y', array(request) * 2)])]", "importer"
        )
        assert rig.infer("importer", MATRIX)["Y"] == (MATRIX * 2).tolist()

    def test_bf16_travels_by_dlpack_only(self, rig):
        rig.script("""
            half = pb.get_input_tensor_by_name(request, "HALF")
            note("bf16", raised(half.as_numpy))
            return [pb.InferenceResponse([pb.Tensor.from_dlpack("HALF_OUT", half.to_dlpack())])]
        """)
        request = message("scripted", 0)
        request.inputs.add(name="HALF", datatype="BF16", shape=[2])
        request.raw_input_contents.append(b"\x80\x3f\x00\xc0")
        response = rig.stub.ModelInfer(request, timeout=30)
        assert [(o.datatype, list(o.shape)) for o in response.outputs] == [("BF16", [2])]
        assert response.raw_output_contents == [b"\x80\x3f\x00\xc0"]
        assert rig.journal("bf16") == ["TritonModelException"]


class TestRequestsAndResponses:
    ACCESSORS = """
        return [request.request_id(), request.correlation_id(), request.flags(), request.timeout(),
                sorted(request.requested_output_names()), request.parameters(), request.is_cancelled()]
    """

    def test_accessors_of_a_plain_request(self, rig):
        everything = ["HALF_OUT", "TEXT_OUT", "Y", "Z"]
        assert rig.evaluate(self.ACCESSORS) == ["", 0, 0, 0, everything, "{}", False]

    def test_reserved_parameters_reach_accessors_and_not_parameters(self, rig):
        options = {"sequence_id": 12, "sequence_start": True, "sequence_end": True, "timeout": 9_000_000}
        got = rig.evaluate(self.ACCESSORS, id="r-1", outputs=["Y"], priority=1, **options)
        assert got == ["r-1", 12, 3, 9_000_000, ["Y"], "{}", False]

    def test_parameters_are_a_json_string_over_both_protocols(self, rig):
        parameters = {"flag": True, "count": -3, "word": 'a "b" \u00e9'}
        rig.script("note('parameters', request.parameters()); return [reply(Y=0)]")
        assert rig.infer("scripted", **parameters).y == 0
        assert rig.post("scripted", **parameters).ok
        assert [json.loads(text) for text in rig.journal("parameters")] == [parameters, parameters]

    def test_lookups_give_none_for_what_is_absent(self, rig):
        body = """
            given = json.loads(self.args["model_config"])
            return {
                "found": [[t.name() for t in request.inputs()], pb.get_output_config_by_name(given, "Z")["dims"]],
                "absent": [
                    pb.get_input_tensor_by_name(request, "TEXT"),
                    pb.get_output_tensor_by_name(reply(Y=1), "Z"),
                    pb.get_input_config_by_name(given, "Y"),
                    request.trace().get_context(),
                ],
                "decoupled": pb.using_decoupled_model_transaction_policy(given),
            }
        """
        assert rig.evaluate(body) == {"found": [["X"], [-1, -1]], "absent": [None] * 4, "decoupled": False}

    def test_only_outputs_both_requested_and_produced_are_sent(self, rig):
        rig.script("return [reply(Y=1, Z=2, UNDECLARED=3)]")
        assert set(rig.infer("scripted").outputs) == {"Y", "Z"}
        assert set(rig.infer("scripted", outputs=["Z"]).outputs) == {"Z"}

    def test_outputs_are_not_checked_against_the_declared_type_or_shape(self, rig):
        rig.script("return [reply(Y=np.array([0.5], np.float64))]")
        got = rig.infer("scripted").outputs["Y"]
        np.testing.assert_array_equal(got, np.array([0.5]), strict=True)

    @pytest.mark.beyond("added after 2.51")
    def test_response_parameters_reach_the_client(self, rig):
        parameters = {"cached": True, "tokens": 7, "reason": "stop"}
        rig.script(f"return [pb.InferenceResponse([tensor('Y', 1)], parameters={parameters})]")
        assert rig.infer("scripted").parameters == parameters
        assert rig.post("scripted").json()["parameters"] == parameters

    def test_a_plain_model_may_answer_later_through_the_sender(self, rig):
        rig.script("""
            sender = request.get_response_sender()
            threading.Timer(0.05, lambda: sender.send(reply(Y=9), flags=FINAL)).start()
        """)
        assert rig.infer("scripted").y == 9

    def test_the_model_sees_a_cancellation(self, rig):
        rig.script("""
            note("cancelled", request.is_cancelled())
            note("cancelled", wait_for(request.is_cancelled))
            return [refuse("stopped", pb.TritonError.CANCELLED)]
        """)
        call = rig.submit("scripted")
        until(lambda: rig.journal("cancelled"))
        call.cancel()
        until(lambda: len(rig.journal("cancelled")) == 2)
        assert rig.journal("cancelled") == [False, True]


class TestErrors:
    @pytest.mark.parametrize(
        ("code", "grpc_code", "http_status"),
        [
            ("UNKNOWN", "UNKNOWN", 400),
            ("INTERNAL", "INTERNAL", 500),
            ("NOT_FOUND", "NOT_FOUND", 404),
            ("INVALID_ARG", "INVALID_ARGUMENT", 400),
            ("UNAVAILABLE", "UNAVAILABLE", 503),
            ("UNSUPPORTED", "UNIMPLEMENTED", 501),
            ("ALREADY_EXISTS", "ALREADY_EXISTS", 400),
            ("CANCELLED", "CANCELLED", 400),
        ],
    )
    def test_error_codes(self, rig, code, grpc_code, http_status):
        rig.script(f"return [refuse('out of cheese', pb.TritonError.{code})]")
        assert rig.infer("scripted").failed(grpc_code, "cheese")
        response = rig.post("scripted")
        assert (response.status_code, response.json()) == (http_status, {"error": "out of cheese"})

    def test_an_error_spoils_only_its_own_request_and_hides_its_outputs(self, rig):
        body = """
            odd = lambda: pb.InferenceResponse([tensor("Y", 1)], error=pb.TritonError("odd"))
            return [odd() if number(r) % 2 else reply(Y=len(requests)) for r in requests]
        """
        rig.script(body, "pairs")
        odd, even = rig.submit("pairs", 1), rig.submit("pairs", 2)
        assert odd.reply().failed("INTERNAL", "odd")
        assert even.reply().y == 2

    @pytest.mark.parametrize("exception", ["KeyError", "pb.TritonModelException", "SystemExit"])
    def test_an_exception_fails_the_whole_batch_and_the_model_lives_on(self, rig, exception):
        rig.script(f"self.mark = os.getpid(); raise {exception}('gremlin')", "pairs")
        calls = [rig.submit("pairs", value) for value in (1, 2)]
        assert all(call.reply().failed("INTERNAL", "gremlin") for call in calls)
        rig.script("return [reply(Y=int(self.mark == os.getpid())) for _ in requests]", "pairs")
        calls = [rig.submit("pairs", value) for value in (1, 2)]
        assert [call.reply().y for call in calls] == [1, 1]

    @pytest.mark.parametrize(
        "value", ["reply(Y=1)", "(reply(Y=1),)", "[]", "[reply(Y=1), reply(Y=2)]", "['text']"]
    )
    def test_a_wrong_return_value_is_an_internal_error(self, rig, value):
        rig.script(f"return {value}")
        assert rig.infer("scripted").code == "INTERNAL"
        assert rig.evaluate("return 'alive'") == "alive"


class TestEnvironment:
    def test_the_logger_writes_to_the_server_log(self, rig):
        rig.evaluate("""
            pb.Logger.log_verbose("mark-verbose")
            pb.Logger.log_info("mark-info")
            pb.Logger.log_warn("mark-warn")
            pb.Logger.log_error("mark-error")
            pb.Logger.log("mark-plain")
            pb.Logger.log("mark-level", pb.Logger.ERROR)
        """)
        marks = [f"mark-{kind}" for kind in ("info", "warn", "error", "plain", "level")]
        until(lambda: all(mark in rig.server.log() for mark in marks))
        assert "mark-verbose" not in rig.server.log()

    def test_printing_reaches_the_log_and_disturbs_nothing(self, rig):
        body = """
            import sys
            print("mark-stdout", "." * 200_000, flush=True)
            print("mark-stderr", file=sys.stderr, flush=True)
            os.write(1, b"mark-descriptor")
            return "done"
        """
        assert rig.evaluate(body) == "done"
        until(lambda: all(f"mark-{kind}" in rig.server.log() for kind in ("stdout", "stderr", "descriptor")))

    def test_a_background_thread_runs_between_requests(self, rig):
        with rig.gate("background", 0):
            rig.evaluate(
                "threading.Thread(target=lambda: (pause('background', 0), note('background', 1))).start()"
            )
        assert until(lambda: rig.journal("background")) == [1]

    def test_child_processes(self, rig):
        body = """
            import multiprocessing, subprocess
            with multiprocessing.get_context("fork").Pool(1) as pool:
                values = pool.map(abs, [-1, -2])
                pool.close()
                pool.join()
            return [values, subprocess.check_output(["echo", "child"], text=True)]
        """
        assert rig.evaluate(body) == [[1, 2], "child\n"]
        assert rig.evaluate("return 'alive'") == "alive"

    def test_execute_runs_on_the_main_thread_with_no_event_loop(self, rig):
        body = """
            return [threading.current_thread() is threading.main_thread(), asyncio.run(asyncio.sleep(0, "ran"))]
        """
        assert rig.evaluate(body) == [True, "ran"]

    def test_async_execute_keeps_one_event_loop(self, rig):
        source = """
            class TritonPythonModel:
                loops = []

                async def execute(self, requests):
                    await asyncio.sleep(0)
                    self.loops.append(asyncio.get_running_loop())
                    if number(requests[0]) < 0:
                        raise ValueError("gremlin")
                    return [reply(Y=len(set(self.loops)))]
        """
        rig.deploy("awaiting", config(), source)
        assert rig.infer("awaiting", 1).y == 1
        assert rig.infer("awaiting", -1).failed("INTERNAL", "gremlin")
        assert rig.infer("awaiting", 1).y == 1
