"""The mlflow backend, beside MLflow itself."""

import json
import os

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest
from mlflow.models import ModelSignature, infer_signature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec
from mlflow.types.schema import Array, Object, Property
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from table_models import (
    CHURNS,
    NUMBERS,
    PEOPLE,
    ROWS,
    TARGET,
    assert_same,
    churn_pipeline,
    predict,
    send,
    tensors_of,
)

from kit.command import finish, run_printed_curl, serving, start
from kit.rest import assert_error, config_of, ok, post
from kit.server import Server

# The server must turn it off itself. Should it fail to, nothing leaves the machine.
ENV = {"MLFLOW_DISABLE_TELEMETRY": "false", "DO_NOT_TRACK": "true", "OMP_NUM_THREADS": "1"}
# Naming them spares MLflow a search, and python3 has them.
PACKAGES = {"pip_requirements": ["pandas", "scikit-learn"]}
CODE = """
import os, mlflow, pandas as pd

class Model(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        if isinstance(model_input, dict):
            return {"sum": model_input["left"] + model_input["right"], "peak": model_input["left"].max((1, 2))}
        return pd.DataFrame({
            "year": model_input.day.dt.year.astype("int64"),
            "scaled": [values * params["factor"] for values in model_input.readings],
            "facts": [{"who": each["who"], "saw": " ".join(model_input)} for each in model_input.extra],
            "quiet": os.environ["MLFLOW_DISABLE_TELEMETRY"],
        })

mlflow.models.set_model(Model())
"""
FACTS = Object([Property("who", "string"), Property("saw", "string", required=False)])
COLUMNS = ModelSignature(
    Schema(
        [
            ColSpec("datetime", "day"),
            ColSpec(Array("double"), "readings"),
            ColSpec(FACTS, "extra"),
            ColSpec("string", "note", required=False),
        ]
    ),
    Schema(
        [
            ColSpec("long", "year"),
            ColSpec(Array("double"), "scaled"),
            ColSpec(FACTS, "facts"),
            ColSpec("string", "quiet"),
        ]
    ),
    ParamSchema([ParamSpec("factor", "double", 1.0)]),
)
FP32 = np.dtype("float32")
TENSORS = ModelSignature(
    Schema([TensorSpec(FP32, (-1, 2, 2), "left"), TensorSpec(FP32, (-1, 2, 2), "right")]),
    Schema([TensorSpec(FP32, (-1, 2, 2), "sum"), TensorSpec(FP32, (-1,), "peak")]),
)


def save_sklearn(estimator, path, **options):
    mlflow.sklearn.save_model(estimator, path, serialization_format="cloudpickle", **{**PACKAGES, **options})


def save_code(path, scratch, signature, file="steps.py"):
    (scratch / file).write_text(CODE)
    mlflow.pyfunc.save_model(path, python_model=str(scratch / file), signature=signature, **PACKAGES)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("mlflow")
    models = scratch / "models"
    churn = churn_pipeline().fit(PEOPLE, CHURNS)
    save_sklearn(churn, models / "churn/1", signature=infer_signature(PEOPLE, churn.predict(PEOPLE)))
    save_sklearn(churn, models / "unsigned/1")
    mlflow.sklearn.save_model(
        LinearRegression().fit(NUMBERS, TARGET), models / "line/1", input_example=NUMBERS[:2], **PACKAGES
    )
    centred = make_pipeline(FunctionTransformer(lambda rows: rows - rows.mean(0)), LinearRegression())
    save_sklearn(
        centred.fit(NUMBERS, TARGET), models / "centred/1", signature=infer_signature(NUMBERS, TARGET)
    )
    (scratch / "loader.py").write_text(
        "def _load_pyfunc(path):\n    return type('Own', (), {'predict': print})()\n"
    )
    mlflow.pyfunc.save_model(
        models / "loader/1",
        loader_module="loader",
        code_paths=[str(scratch / "loader.py")],
        signature=TENSORS,
        **PACKAGES,
    )
    save_code(models / "tensors/1", scratch, TENSORS)
    save_code(models / "columns/1", scratch, COLUMNS)
    assert "0 errors and 0 warnings" in finish(start("check", models))
    started = Server(models, env=ENV)
    yield started.wait(timeout=240)
    started.close()


def own(server, name):
    return mlflow.pyfunc.load_model(server.repository / name / "1")


def test_columns_become_inputs_and_may_have_missing_values(server):
    types = {"age": "FP64", "city": "BYTES", "rooms": "INT64", "member": "BOOL"}
    assert tensors_of(server, "churn") == {name: (kind, [-1, 1]) for name, kind in types.items()}
    model = own(server, "churn")
    assert_same(predict(server, "churn", PEOPLE)["prediction"], model.predict(PEOPLE))
    served = predict(server, "churn", PEOPLE.drop(columns=["age", "city"]))["prediction"]
    assert_same(
        served, model.predict(PEOPLE.assign(age=np.nan, city=pd.Series([np.nan] * ROWS, dtype=object)))
    )
    assert_error(send(server, "churn", PEOPLE.assign(city="Atlantis")), 400, "Atlantis")


def test_tensors_keep_their_shapes(server):
    assert_same(
        predict(server, "line", {"input": NUMBERS})["prediction"], own(server, "line").predict(NUMBERS)
    )
    inputs = dict(zip(["left", "right"], NUMBERS.astype(FP32).reshape(2, -1, 2, 2), strict=True))
    served, expected = predict(server, "tensors", inputs), own(server, "tensors").predict(inputs)
    assert served.keys() == expected.keys()
    for name, values in expected.items():
        assert_same(served[name], values)


def test_a_scikit_learn_model_needs_no_signature(server):
    estimator = own(server, "unsigned").get_raw_model()
    assert_same(predict(server, "unsigned", PEOPLE)["probabilities"], estimator.predict_proba(PEOPLE))


def test_code_gets_dates_arrays_objects_and_parameters(server):
    row = {"day": "2024-02-29T10:00:00", "readings": [1, 2.5], "extra": '{"who": "Zoë"}'}
    answer = ok(post(server, "/v2/models/columns/generate", {**row, "factor": 2}))
    assert (answer["year"], answer["scaled"], answer["quiet"]) == (2024, [2, 5], "true")
    assert json.loads(answer["facts"]) == {"who": "Zoë", "saw": "day readings extra"}
    assert_error(
        post(server, "/v2/models/columns/generate", {**row, "day": "soon"}), 400, "'day' must be a date"
    )


def test_only_a_librarys_model_has_its_requests_joined(server):
    assert "dynamic_batching" in config_of(server, "churn")
    for name in ("columns", "centred", "loader"):
        assert "dynamic_batching" not in config_of(server, name), name


def test_serve_takes_a_folder_and_its_curl_line_works(tmp_path):
    folder = tmp_path / "Bob's model"
    save_code(tmp_path / "saved", tmp_path, COLUMNS, "model.py")
    (tmp_path / "saved").rename(folder)
    before = sorted(folder.rglob("*"))
    with serving(folder, tmp_path, env=ENV) as server:
        answer = json.loads(run_printed_curl(server.wait(timeout=120)))
    assert (answer["model_name"], answer["year"]) == (folder.name, 2025)
    assert sorted(folder.rglob("*")) == before


def test_serve_installs_the_models_requirements_where_python3_lacks_them(tmp_path):
    save_sklearn(LinearRegression().fit(NUMBERS, TARGET), tmp_path / "line")
    (tmp_path / "line/requirements.txt").write_text("--no-index\nabsent-package==1\n")
    with serving(
        tmp_path / "line", tmp_path, env={**ENV, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    ) as server:
        assert server.process.wait(120) == 1
        assert "installing" in server.log() and "absent-package" in server.log()


def test_check_finds_a_missing_signature(tmp_path):
    save_code(tmp_path / "models/bare/1", tmp_path, None)
    assert "has no signature" in finish(start("check", tmp_path / "models"), 1)
