"""config.pbtxt: its syntax, its defaults, its checks and the choice of files and versions."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kit.models import COPY, COPY_CONFIG, model_source
from kit.repository import write_model
from kit.rest import X, assert_error, config_of, get, infer, is_ready, ok, outputs, post, request_load
from kit.server import running


def with_input(fields):
    return f"""
        backend: "python"
        input {{ name: "X" {fields} }}
        output {{ name: "Y" data_type: TYPE_INT32 dims: -1 }}
    """


# Each of these spells the same configuration.
SPELLINGS = {
    "lists_and_comments": """
        # A comment, with a "quote and a {brace.
        backend: "python"  # after a value
        max_batch_size: 16
        input [
          {
            name: "X"
            data_type: TYPE_INT32
            dims: [ 2,  # inside a list
                    -1 ]
          }
        ]
        output: [ { name: "Y" data_type: TYPE_INT32 dims: [ 2, -1 ] } ]
        parameters: [ { key: "note" value: { string_value: "a#b" } } ]
        # The last line has no line end.""",
    "repeats_and_separators": """
        output: { dims: 2; dims: -1; name: "Y"; data_type: TYPE_INT32; };
        input { name: "X", data_type: TYPE_INT32, dims: [2], dims: [-1], },
        parameters { value { string_value: "a#b" }, key: "note" }
        model_warmup: []
        max_batch_size : 16, backend : "python";
    """,
    "angles_quotes_and_numbers": """
        backend: 'py' "th"
                 'on'
        max_batch_size: 0x10
        input < name: 'X' data_type: 8 dims: [02, -1] optional: False >
        output: [< name: "Y" data_type: TYPE_INT32 dims: [2, - 1] is_shape_tensor: f >]
        parameters < key: 'note' value: < string_value: 'a#b' > >
    """,
    "crlf_and_tabs": (
        'backend:"python"\r\nmax_batch_size:\t16 # sixteen\r\n'
        'input[{\r\n\tname:"X"\r\n\tdata_type:TYPE_INT32\r\n\tdims:[2,-1]\r\n}]\r\n'
        'output[{name:"Y"data_type:TYPE_INT32 dims:[2,-1]}]'
        'parameters{key:"note"value{string_value:"a#b"}}\r\n'
    ),
}

ESCAPES = r"""
    parameters { key: "controls" value { string_value: "a\tb\nc\\d\"e\'f" } }
    parameters { key: "bytes" value { string_value: "\x41\102\303\251" } }
    parameters { key: "unicode" value { string_value: "\u00e9 星" } }
    parameters { key: "json" value { string_value: '{"stop": ["}", ">"]}' } }
    parameters { key: "empty" value { } }
    parameters { key: "twice" value { string_value: "first" } }
    parameters { key: "twice" value { string_value: "last" } }
"""

TUNED = """
    name: "tuned"
    backend: "python"
    max_batch_size: 8
    input { name: "X" data_type: TYPE_INT32 dims: 1 reshape { shape: [] } }
    output { name: "Y" data_type: TYPE_INT32 dims: -1 }
    version_policy { all {} }
    instance_group [ { kind: KIND_CPU }, { name: "spare" count: 1 } ]
    dynamic_batching {
      preferred_batch_size: [2, 4]
      max_queue_delay_microseconds: 100
      priority_levels: 2
      default_priority_level: 1
      priority_queue_policy {
        key: 2
        value { timeout_action: DELAY default_timeout_microseconds: 5000000000 }
      }
    }
    model_transaction_policy {}
    metric_tags { key: "team" value: "moons" }
"""

STATEFUL = """
    max_batch_size: 2
    sequence_batching {
      control_input { name: "START" control { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] } }
    }
"""

GOOD = {
    **SPELLINGS,
    "escapes": COPY_CONFIG + ESCAPES,
    "plain": COPY_CONFIG.replace('backend: "python"', ""),
    "tuned": TUNED,
    "batched": COPY_CONFIG + "max_batch_size: 8 dynamic_batching {}",
    "stateful": COPY_CONFIG + STATEFUL,
    "renamed": COPY_CONFIG + 'default_model_filename: "negate.py"',
}

POLICIES = {
    "by_default": ("", ["11"]),
    "every": ("version_policy: { all: {} }", ["1", "3", "11"]),
    "specific": ("version_policy { specific { versions: [3, 7] } }", ["3"]),
}

# The configuration, and a word that the error must name. The model names give no such word away.
INVALID = {
    "case_a": (with_input("data_type: TYPE_INT32 dims: 0"), "dim"),
    "case_b": (with_input("dims: 1"), "data_type"),
    "case_c": (with_input("data_type: TYPE_INT32"), "dims"),
    "case_d": (with_input("data_type: TYPE_INT32 dims: 4 reshape { shape: [3] }"), "reshape"),
    "case_e": (COPY_CONFIG.replace('"python"', '"abacus"'), "abacus"),
    "case_f": (COPY_CONFIG + "instance_group { kind: KIND_GPU gpus: 63 }", "GPU"),
    "case_g": (COPY_CONFIG.replace('name: "Y"', 'name: "Y" label_filename: "lost.txt"'), "lost.txt"),
}

# Triton refuses these too, but tells only its log why.
UNREADABLE = {
    "case_h": (COPY_CONFIG + "max_bacth_size: 4", "max_bacth_size"),
    "case_i": (with_input("data_type: TYPE_INT33 dims: 1"), "TYPE_INT33"),
    "case_j": (COPY_CONFIG + "dynamic_batching {", ""),
    "case_k": (COPY_CONFIG + "max_batch_size: 2 max_batch_size: 4", "max_batch_size"),
    "case_l": (COPY_CONFIG + 'name: "stranger"', "stranger"),
    "case_m": (COPY_CONFIG + "max_batch_size: -1", "max_batch_size"),
    "case_n": (COPY_CONFIG + "max_batch_size: 2 dynamic_batching { preferred_batch_size: 4 }", "preferred"),
    "case_o": (COPY_CONFIG + "dynamic_batching {} sequence_batching {}", "sequence_batching"),
}


def write_all(repository):
    refused = {name: config for name, (config, _) in (INVALID | UNREADABLE).items()}
    for name, config in (GOOD | refused | {"marked": "\ufeff" + COPY_CONFIG}).items():
        write_model(repository, name, None, COPY)
        (repository / name / "config.pbtxt").write_bytes(config.encode())
    (repository / "renamed/1/negate.py").write_text(model_source('return reply(Y=-value(request, "X"))'))
    for name, (policy, _) in POLICIES.items():
        for version in (1, 3, 11):
            write_model(repository, name, COPY_CONFIG + policy, COPY, version)
        (repository / name / "notes").mkdir()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory, [write_all], "--model-control-mode=explicit") as server:
        yield server


@pytest.fixture(scope="module")
def loads(server):
    """The response to the request to load each model."""
    names = sorted(folder.name for folder in server.repository.iterdir())
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(names, pool.map(lambda name: request_load(server, name), names), strict=True))


@pytest.fixture
def config(server, loads):
    def read(name):
        assert loads[name].status_code == 200, loads[name].text
        return config_of(server, name)

    return read


def full_input(dims, **fields):
    flags = ("is_shape_tensor", "allow_ragged_batch", "optional", "is_non_linear_format_io")
    given = {"name": "X", "data_type": "TYPE_INT32", "format": "FORMAT_NONE", "dims": dims}
    return given | dict.fromkeys(flags, False) | fields


def full_output(dims):
    given = {"name": "Y", "data_type": "TYPE_INT32", "dims": dims, "label_filename": ""}
    return given | {"is_shape_tensor": False, "is_non_linear_format_io": False}


def full_group(name):
    given = {"name": name, "kind": "KIND_CPU", "count": 1, "passive": False, "host_policy": ""}
    return given | {"gpus": [], "secondary_devices": [], "profile": []}


def document(name, **changes):
    """What /config shows for a Python model with COPY_CONFIG, with these fields changed."""
    return {
        "name": name,
        "platform": "",
        "backend": "python",
        "runtime": "",
        "version_policy": {"latest": {"num_versions": 1}},
        "max_batch_size": 0,
        "input": [full_input([-1])],
        "output": [full_output([-1])],
        "batch_input": [],
        "batch_output": [],
        "optimization": {
            "priority": "PRIORITY_DEFAULT",
            "input_pinned_memory": {"enable": True},
            "output_pinned_memory": {"enable": True},
            "gather_kernel_buffer_threshold": 0,
            "eager_batching": False,
        },
        "instance_group": [full_group(name)],
        "default_model_filename": "model.py",
        "cc_model_filenames": {},
        "metric_tags": {},
        "parameters": {},
        "model_warmup": [],
    } | changes


# Syntax


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling(config, name):
    assert config(name) == document(
        name,
        max_batch_size=16,
        input=[full_input([2, -1])],
        output=[full_output([2, -1])],
        parameters={"note": {"string_value": "a#b"}},
    )


def test_escapes_and_maps(config):
    assert {key: value["string_value"] for key, value in config("escapes")["parameters"].items()} == {
        "controls": "a\tb\nc\\d\"e'f",
        "bytes": "ABé",
        "unicode": "é 星",
        "json": '{"stop": ["}", ">"]}',
        "empty": "",
        "twice": "last",
    }


@pytest.mark.beyond("Triton cannot read a file that an editor began with a byte order mark")
def test_byte_order_mark(config):
    assert config("marked") == document("marked")


# Defaults


def test_name_and_backend_follow_from_the_files(config):
    assert config("plain") == document("plain")


def test_defaults_around_a_tuned_model(config):
    patient = {
        "timeout_action": "DELAY",
        "default_timeout_microseconds": 5_000_000_000,
        "allow_timeout_override": False,
        "max_queue_size": 0,
    }
    assert config("tuned") == document(
        "tuned",
        max_batch_size=8,
        input=[full_input([1], reshape={"shape": []})],
        version_policy={"all": {}},
        instance_group=[full_group("tuned_0"), full_group("spare")],
        dynamic_batching={
            "preferred_batch_size": [2, 4],
            "max_queue_delay_microseconds": 100,
            "preserve_ordering": False,
            "priority_levels": 2,
            "default_priority_level": 1,
            "priority_queue_policy": {"2": patient},
        },
        model_transaction_policy={"decoupled": False},
        metric_tags={"team": "moons"},
    )


def test_defaults_of_dynamic_batching(config):
    assert config("batched")["dynamic_batching"] == {
        "preferred_batch_size": [8],
        "max_queue_delay_microseconds": 0,
        "preserve_ordering": False,
        "priority_levels": 0,
        "default_priority_level": 0,
        "priority_queue_policy": {},
    }


def test_defaults_of_sequence_batching(config):
    control = {
        "kind": "CONTROL_SEQUENCE_START",
        "int32_false_true": [],
        "fp32_false_true": [0, 1],
        "bool_false_true": [],
        "data_type": "TYPE_INVALID",
    }
    assert config("stateful")["sequence_batching"] == {
        "max_sequence_idle_microseconds": 1_000_000,
        "control_input": [{"name": "START", "control": [control]}],
        "state": [],
        "iterative_sequence": False,
    }


# Files and versions


@pytest.mark.parametrize("name", POLICIES)
def test_version_policy(server, loads, name):
    served = POLICIES[name][1]
    assert ok(get(server, f"/v2/models/{name}"))["versions"] == served
    assert [v for v in ("1", "3", "7", "11") if is_ready(server, f"{name}/versions/{v}")] == served
    assert ok(infer(server, name, X))["model_version"] == served[-1]


def test_default_model_filename(server, config):
    assert config("renamed")["default_model_filename"] == "negate.py"
    assert outputs(infer(server, "renamed", X)) == {"Y": [-1, -2]}


def test_model_config_name_picks_a_file_where_there_is_one(repository, serve):
    for name, variant in [("has_it", "small"), ("lacks_it", "large")]:
        write_model(repository, name, COPY_CONFIG + "max_batch_size: 8", COPY)
        (repository / name / "configs").mkdir()
        (repository / name / "configs" / f"{variant}.pbtxt").write_text(COPY_CONFIG + "max_batch_size: 2")
    server = serve("--model-config-name=small")
    assert [config_of(server, name)["max_batch_size"] for name in ("has_it", "lacks_it")] == [2, 8]


# Checks


@pytest.mark.parametrize("name", INVALID, ids=[word for _, word in INVALID.values()])
def test_invalid_config_is_refused_with_the_reason(server, loads, name):
    word = INVALID[name][1]
    assert_error(loads[name], 400, word)
    (entry,) = [m for m in ok(post(server, "/v2/repository/index")) if m["name"] == name]
    assert entry["state"] == "UNAVAILABLE" and word.lower() in entry["reason"].lower()


@pytest.mark.parametrize("name", UNREADABLE, ids=[word or "unclosed" for _, word in UNREADABLE.values()])
def test_unreadable_config_is_refused(server, loads, name):
    assert loads[name].status_code in (400, 500) and name in loads[name].json()["error"]
    assert not is_ready(server, name)


@pytest.mark.beyond("Triton answers 500 and keeps the reason for its log")
def test_unreadable_config_is_refused_with_the_reason(loads):
    for name, (_, word) in UNREADABLE.items():
        assert_error(loads[name], 400, word)
