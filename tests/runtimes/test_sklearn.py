"""The sklearn backend, beside scikit-learn itself."""

import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier, StackingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from table_models import (
    CHURNS,
    NUMBERS,
    PEOPLE,
    ROWS,
    TARGET,
    assert_same,
    churn_pipeline,
    columns,
    predict,
    send,
    tensors_of,
)

from kit.command import finish, run_printed_curl, serving, start
from kit.repository import write_model
from kit.rest import assert_error, config_of, infer, load, outputs, request_load, statistics, tensor
from kit.server import Server
from kit.waiting import later

NOTES = np.where(CHURNS == "stays", "happy with it", "too slow and dear")
WIDE = PEOPLE.assign(note=NOTES, customer=[f"c{at}" for at in range(ROWS)])
CATEGORIES = PEOPLE.astype({"city": "category"})
MIXED = PEOPLE[["city", "rooms"]].fillna("none").to_numpy(object)
LETTERS = pd.DataFrame(NUMBERS, columns=list("abc"))
DATES = pd.DataFrame({"day": ["2024-01-05", "2023-06-01", "2022-03-09"] * 40})
DAYS = """
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

class Years(TransformerMixin, BaseEstimator):
    def fit(self, table, target=None):
        self.feature_names_in_ = table.columns.to_numpy()
        return self

    def transform(self, table):
        return pd.DataFrame({"year": table.day.str[:4].astype(int)})

class Ratio(TransformerMixin, BaseEstimator):
    def fit(self, table, target=None):
        return self

    def transform(self, table):
        return table.assign(ratio=table.a / (table.b ** 2 + 1))
"""


def trained():
    search = GridSearchCV(churn_pipeline(), {"logisticregression__C": [0.1, 1]}, cv=2)
    first_only = make_pipeline(make_column_transformer(("passthrough", ["a"])), LinearRegression())
    boosted = HistGradientBoostingRegressor(max_iter=10)
    return {
        "stack": StackingRegressor([("first", first_only)], boosted, passthrough=True, cv=2).fit(
            LETTERS, TARGET
        ),
        "churn": make_pipeline(columns(("note", TfidfVectorizer(), "note")), LogisticRegression()).fit(
            WIDE, CHURNS
        ),
        "wrapped": CalibratedClassifierCV(search, cv=2).fit(PEOPLE, CHURNS),
        "forest": RandomForestClassifier(10, random_state=0).fit(NUMBERS, np.digitize(TARGET, [-1, 1])),
        "boosted": HistGradientBoostingRegressor(max_iter=10).fit(CATEGORIES, TARGET),
        "texts": make_pipeline(TfidfVectorizer(), LinearSVC()).fit(NOTES, CHURNS),
        "encoder": OneHotEncoder().fit(MIXED),
        "configured": LinearRegression().fit(LETTERS, NUMBERS[:, :2] * 2),
    }


CONFIGS = {
    "churn": "max_batch_size: 128 "
    "dynamic_batching { max_queue_delay_microseconds: 60000000 preferred_batch_size: [5, 120] }",
    "configured": 'input { name: "rows" data_type: TYPE_FP32 dims: [-1, 3] }',
}


def save(repository, name, estimator, config=None, file="model.joblib"):
    joblib.dump(estimator, write_model(repository, name, config) / file)


@pytest.fixture(scope="module")
def models():
    return trained()


@pytest.fixture(scope="module")
def server(tmp_path_factory, models):
    repository = tmp_path_factory.mktemp("sklearn") / "models"
    for name, estimator in models.items():
        save(
            repository,
            name,
            estimator,
            CONFIGS.get(name),
            "model.pkl" if name == "forest" else "model.joblib",
        )
    assert "0 errors and 0 warnings" in finish(start("check", repository))
    started = Server(
        repository, "--model-control-mode=explicit", "--load-model=*", env={"OMP_NUM_THREADS": "1"}
    )
    yield started.wait(timeout=240)
    started.close()


def test_a_pipeline_has_an_input_of_the_right_type_for_each_column_that_it_uses(server, models):
    types = {"age": "FP64", "city": "BYTES", "rooms": "INT64", "member": "BOOL", "note": "BYTES"}
    assert tensors_of(server, "churn") == {name: (kind, [-1, 1]) for name, kind in types.items()}
    served = predict(server, "churn", WIDE)
    assert_same(served["label"], models["churn"].predict(WIDE))
    assert_same(served["probabilities"], models["churn"].predict_proba(WIDE))
    assert json.loads(config_of(server, "churn")["parameters"]["classes"]["string_value"]) == [
        "leaves",
        "stays",
    ]


@pytest.mark.parametrize(
    ("name", "sent", "data", "methods"),
    [
        ("wrapped", PEOPLE, PEOPLE, {"label": "predict", "probabilities": "predict_proba"}),
        ("forest", {"input": NUMBERS}, NUMBERS, {"label": "predict", "probabilities": "predict_proba"}),
        ("boosted", PEOPLE.astype({"member": int}), CATEGORIES, {"prediction": "predict"}),
        ("stack", LETTERS, LETTERS, {"prediction": "predict"}),
        ("texts", {"text": NOTES}, NOTES, {"label": "predict", "scores": "decision_function"}),
        ("encoder", {"x0": MIXED[:, 0], "x1": MIXED[:, 1]}, MIXED, {"transformed": "transform"}),
    ],
)
def test_it_answers_as_the_estimator_does(server, models, name, sent, data, methods):
    served = predict(server, name, sent)
    assert served.keys() == methods.keys()
    for output, method in methods.items():
        own = getattr(models[name], method)(data)
        assert_same(served[output], own.toarray() if name == "encoder" else own)


def test_a_large_table_is_one_request(server, models):
    table = np.tile(NUMBERS, (200, 1))
    served = predict(server, "forest", {"input": table}, outputs=[{"name": "label"}])
    assert served.keys() == {"label"}
    assert_same(served["label"], models["forest"].predict(table))


def test_a_configuration_may_put_all_columns_in_one_tensor(server):
    assert config_of(server, "configured")["max_batch_size"] == 0
    assert_same(predict(server, "configured", {"rows": NUMBERS})["prediction"], NUMBERS[:, :2] * 2)


def test_bad_requests_fail_alone(server, models):
    rows = [WIDE[at : at + 1] for at in range(5)]
    rows[1], rows[4] = rows[1].assign(city="Atlantis"), rows[4].assign(age=np.inf)
    before = statistics(server, "churn")["execution_count"]
    answers = [each.result() for each in [later(send, server, "churn", row) for row in rows]]
    assert statistics(server, "churn")["execution_count"] == before + 1
    assert_error(answers[1], 400, "Atlantis")
    assert_error(answers[4], 400, "infinity")
    for at in (0, 2, 3):
        assert outputs(answers[at])["probabilities"] == pytest.approx(
            models["churn"].predict_proba(rows[at])[0]
        )


def test_a_file_from_another_version_is_named_with_its_remedy(server):
    data = pickle.dumps(LinearRegression().fit(NUMBERS, TARGET))
    old = data.replace(sklearn.__version__.encode(), b"1.0." + b"2" * (len(sklearn.__version__) - 4))
    file = write_model(server.repository, "old", None) / "model.pkl"
    file.write_bytes(old.replace(b"LinearRegression", b"LinearRegressioX"))
    assert_error(request_load(server, "old"), 400, "List scikit-learn==1.0.2")
    file.write_bytes(old)
    load(server, "old")
    assert (
        f"1.0.2, and this is {sklearn.__version__}, which may fail or give other results"
        in server.log().split("loading")[-1]
    )


def test_a_step_of_ones_own_is_imported_from_beside_the_file(server, monkeypatch):
    folder = write_model(server.repository, "dates", None)
    (folder / "days.py").write_text(DAYS)
    monkeypatch.syspath_prepend(folder)
    from days import Years

    own = make_pipeline(Years(), LinearRegression()).fit(DATES, TARGET)
    save(server.repository, "dates", own)
    assert_error(request_load(server, "dates"), 400, "despina.example")
    example = """parameters { key: 'despina.example' value { string_value: '{"day": "2020-02-02"}' } }"""
    write_model(server.repository, "dates", example)
    load(server, "dates")
    assert_same(predict(server, "dates", DATES)["prediction"], own.predict(DATES))
    # Such a step may sort the rows, or fill gaps with their mean.
    assert "dynamic_batching" not in config_of(server, "dates")
    for name in ("wrapped", "forest", "boosted", "texts", "stack"):
        assert "dynamic_batching" in config_of(server, name), name

    from days import Ratio

    own = make_pipeline(Ratio(), LinearRegression()).fit(LETTERS, TARGET)
    save(server.repository, "dates", own, example.replace('"day": "2020-02-02"', '"a": 1, "b": 2, "c": 3'))
    load(server, "dates")
    assert_same(predict(server, "dates", LETTERS)["prediction"], own.predict(LETTERS))


def test_a_configuration_cannot_silently_change_values(server, models):
    save(server.repository, "as_text", models["wrapped"], 'input { name: "rows" data_type: TYPE_STRING }')
    assert_error(request_load(server, "as_text"), 400, "the categories of column 'rooms' are not text")
    save(server.repository, "whole", models["stack"], 'output { name: "prediction" data_type: TYPE_INT32 }')
    load(server, "whole")
    assert_error(send(server, "whole", LETTERS), 500, "values that TYPE_INT32 cannot hold")


def test_the_curl_line_of_a_lone_file_works_though_unknown_categories_are_refused(tmp_path):
    own = churn_pipeline().fit(PEOPLE, CHURNS)
    joblib.dump(own, tmp_path / "churn.joblib", compress=3)
    with serving(tmp_path / "churn.joblib", tmp_path) as server:
        answer = json.loads(run_printed_curl(server.wait(timeout=120)))
    row = pd.DataFrame([{"age": 1, "city": "Oslo", "rooms": 2, "member": False}])
    assert answer["probabilities"] == pytest.approx(own.predict_proba(row)[0])


@pytest.mark.parametrize("name", ["sklearn", "mlflow", "fil"])
def test_a_users_backend_of_the_same_name_runs_as_it_is(tmp_path, repository, serve, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "model.py").write_text(
        "import json, numpy as np, triton_python_backend_utils as pb\n"
        "class TritonPythonModel:\n"
        "    def initialize(self, args):\n"
        "        self.file = json.loads(args['model_config'])['default_model_filename'] or 'mine.bin'\n"
        "    def execute(self, requests):\n"
        "        return [pb.InferenceResponse([pb.Tensor('Y', np.array([self.file], object))])]\n"
    )
    ports = 'input { name: "X" data_type: TYPE_INT32 dims: 1 } output { name: "Y" data_type: TYPE_STRING dims: 1 }'
    write_model(repository, "own", f'backend: "{name}" {ports}')
    finish(start("check", repository, f"--backend-directory={tmp_path}"))
    assert "unable to find" in finish(start("check", repository), 1)
    server = serve(f"--backend-directory={tmp_path}")
    assert outputs(infer(server, "own", tensor("X", "INT32", [1]))) == {"Y": ["mine.bin"]}
