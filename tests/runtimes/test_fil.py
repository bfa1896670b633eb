"""The fil backend, beside the libraries that trained its models."""

import functools
import json
import pickle
import struct

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import treelite.sklearn
import xgboost as xgb
from sklearn import ensemble

from kit.calls import Call, message
from kit.command import finish, run_printed_curl, serving, start
from kit.flags import EXPLICIT
from kit.repository import port, write_model
from kit.rest import assert_error, config_of, control, infer, load, ok, statistics, tensor, unload
from kit.rpc import grpc_stub
from kit.server import Server
from kit.waiting import PATIENCE

# Column 1 has gaps, column 2 has zeros, and column 4 holds categories.
random = np.random.default_rng(0)
FULL = random.normal(size=(400, 5)).astype(np.float32)
FULL[:, 4] = random.integers(0, 8, 400)
FULL[::7, 2] = 0
AMOUNT = FULL[:, 0] + FULL[:, 1] * FULL[:, 3] + 2 * (FULL[:, 4] % 3 == 0) + (FULL[:, 2] == 0)
TWO, THREE = (AMOUNT > 0.7).astype(int), np.digitize(AMOUNT, [0, 1.5])
TRAINING = FULL.copy()
TRAINING[::9, 1] = np.nan
ROWS = np.where(random.random((60, 5)) < 0.15, np.nan, FULL[:60]).astype(np.float32)
ROWS[0, 4] = 99

CLASS = {"is_classifier": "true", "threshold": 0.5}
PROBABILITIES = {**CLASS, "predict_proba": "true"}
SCORES = {"is_classifier": "false"}
BINARY = {"objective": "binary:logistic"}
CATEGORIES = {"feature_types": list("qqqqc"), "enable_categorical": True}
matrix = functools.partial(xgb.DMatrix, nthread=1, **CATEGORIES)


def xgboost(labels, **settings):
    return xgb.train({"nthread": 1, **settings}, matrix(TRAINING, labels), 8)


def lightgbm(labels, **settings):
    settings = {"num_threads": 1, "verbose": -1, "min_data_per_group": 5, **settings}
    return lgb.train(settings, lgb.Dataset(TRAINING, labels, categorical_feature=[4]), 8)


def stopped_early():
    model = xgb.XGBClassifier(n_estimators=60, early_stopping_rounds=3, learning_rate=0.9, n_jobs=1)
    model.fit(TRAINING[:300], THREE[:300], eval_set=[(TRAINING[300:], THREE[300:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    return model


def checkpoint(model):
    return treelite.sklearn.import_model(model).serialize


def config(width=1, extra="", columns=5, data_type="FP32", **parameters):
    return (
        'backend: "fil" max_batch_size: 1024\n'
        + port("input", "input__0", data_type=data_type, dims=columns)
        + port("output", "output__0", data_type=data_type, dims=width)
        + "".join(
            f'parameters {{ key: "{k}" value {{ string_value: "{v}" }} }}\n' for k, v in parameters.items()
        )
        + extra
    )


def shap(dims):
    return port("output", "treeshap_output", data_type="FP32", dims=dims)


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


def predict(server, rows=ROWS, model="m"):
    with grpc_stub(server) as stub:
        reply = Call(stub.ModelInfer.future(message(model, {"input__0": rows}), timeout=PATIENCE)).reply()
    assert reply.code == "OK", reply.error
    return reply.outputs


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("fil") / "models"
    repository.mkdir()
    with Server(repository, EXPLICIT, "--strict-outputs", "--gpu-fallback=cpu") as server:
        yield server.wait()


@pytest.fixture
def place(server):
    """place(save, file, config) writes the model `m`, which is gone when the test ends."""
    files = []

    def write(save, file, text):
        folder = write_model(server.repository, "m", text)
        files.extend([folder / file, folder.parent / "config.pbtxt"])
        save(str(folder / file))
        return folder / file

    yield write
    unload(server, "m")
    for file in files:
        file.unlink(missing_ok=True)


@pytest.fixture
def run(server, place):
    def run(save, file, text, rows=ROWS):
        place(save, file, text)
        load(server, "m")
        return predict(server, rows)

    return run


def test_a_binary_classifier_gives_its_class_by_the_threshold_with_no_axis_for_it(run):
    model = xgboost(TWO, **BINARY)
    old = {"output_class": "true", "algo": "ALGO_AUTO", "storage_type": "AUTO", "blocks_per_sm": 0}
    text = config(1, "instance_group { kind: KIND_GPU }", model_type="xgboost_json", threshold=0.8, **old)
    chances = model.predict(matrix(ROWS))
    assert ((chances > 0.5) & (chances <= 0.8)).any()
    assert_close(run(model.save_model, "xgboost.json", text)["output__0"], chances > 0.8)


def test_a_binary_classifier_gives_both_probabilities_and_shapley_values(run):
    model = xgboost(TWO, **BINARY)
    found = run(
        model.save_model, "xgboost.ubj", config(2, shap(6), model_type="xgboost_ubj", **PROBABILITIES)
    )
    chances = model.predict(matrix(ROWS))
    assert_close(found["output__0"], np.c_[1 - chances, chances])
    assert_close(found["treeshap_output"], model.predict(matrix(ROWS), pred_contribs=True))


def test_with_tritons_parameters_all_trees_count_and_the_highest_class_wins(run, server):
    model = stopped_early()
    found = run(model.save_model, "xgboost.json", config(1, shap("3, 6"), **CLASS))
    booster, rows = model.get_booster(), xgb.DMatrix(ROWS)
    assert_close(found["output__0"], booster.predict(rows).argmax(axis=1))
    assert_close(found["treeshap_output"], booster.predict(rows, pred_contribs=True))
    assert f"get_booster()[:{model.best_iteration + 1}]" in server.log()


def test_a_model_with_no_configuration_has_a_column_for_each_target(run):
    model = xgboost(np.c_[AMOUNT, TWO])
    assert_close(run(model.save_model, "xgboost.ubj", None)["output__0"], model.predict(matrix(ROWS)))


def test_xgboosts_old_binary_format(run):
    """Today's XGBoost cannot write it. This is one split, of feature 3 at 0.5, with a base score of 10."""
    names = b"".join(struct.pack("<Q", len(name)) + name for name in (b"reg:squarederror", b"gbtree"))
    nodes = [(-1, 1, 2, 3 | 1 << 31, 0.5), (-(1 << 31), -1, -1, 0, -1.0), (0, -1, -1, 0, 2.0)]
    content = b"".join(
        [
            struct.pack("<4sfI3i2I108x", b"binf", 10, 5, 0, 0, 0, 1, 0) + names,
            struct.pack("<4iq2i128x", 1, 1, 5, 0, 0, 1, 0) + struct.pack("<6i124x", 1, 3, 0, 1, 5, 0),
            *(struct.pack("<3iIf", *node) for node in nodes),
            struct.pack("<3fi", 0, 1, 0, 0) * 3 + struct.pack("<i", 0),
        ]
    )
    found = run(writing(content), "xgboost.model", config(model_type="xgboost", **SCORES))
    assert_close(found["output__0"], np.where(ROWS[:, 3] >= 0.5, 12, 9))


def test_lightgbm_with_several_classes(run):
    model = lightgbm(THREE, objective="multiclass", num_class=3)
    found = run(model.save_model, "model.txt", config(3, shap(18), model_type="lightgbm", **PROBABILITIES))
    assert_close(found["output__0"], model.predict(ROWS))
    assert_close(found["treeshap_output"], model.predict(ROWS, pred_contrib=True))


def test_lightgbm_with_zero_as_missing_in_double_precision_on_several_threads(run):
    model = lightgbm(AMOUNT, zero_as_missing=True)
    rows = np.tile(ROWS, (10, 1)).astype(float)
    text = config(1, 'default_model_filename: "own"', data_type="FP64", cpu_nthread=999, **SCORES)
    np.testing.assert_allclose(
        run(model.save_model, "own", text, rows)["output__0"], model.predict(rows), 1e-12
    )


def test_a_random_forest_through_a_treelite_checkpoint(run):
    model = ensemble.RandomForestClassifier(10, random_state=0).fit(TRAINING, TWO)
    text = config(2, shap("2, 6"), model_type="treelite_checkpoint", **PROBABILITIES)
    found = run(checkpoint(model), "checkpoint.tl", text)
    assert_close(found["output__0"], model.predict_proba(ROWS))
    assert_close(found["treeshap_output"].sum(axis=2), model.predict_proba(ROWS))


def test_a_bad_request_fails_alone_and_the_others_of_its_batch_get_their_own_rows(server, place):
    model = lightgbm(AMOUNT)
    batching = "dynamic_batching { preferred_batch_size: 10 max_queue_delay_microseconds: 60000000 }"
    ragged = config(1, batching, columns=-1, **SCORES).replace("[-1]", "[-1] allow_ragged_batch: true")
    place(model.save_model, "model.txt", ragged)
    load(server, "m")
    tables = [ROWS[:2], ROWS[2:5, :4], ROWS[5:6], ROWS[6:10]]
    with grpc_stub(server) as stub:
        calls = [
            Call(stub.ModelInfer.future(message("m", {"input__0": t}), timeout=PATIENCE)) for t in tables
        ]
        replies = [call.reply() for call in calls]
    assert replies.pop(1).failed("INVALID_ARGUMENT", "the model has 5 features")
    assert_close(
        np.concatenate([reply.outputs["output__0"] for reply in replies]),
        model.predict(ROWS[np.r_[:2, 5:10]]),
    )
    assert statistics(server, "m")["execution_count"] == 1


def writing(content):
    def save(path):
        with open(path, "wb") as file:
            file.write(content)

    return save


def test_check_and_a_load_refuse_the_same_models(server, tmp_path):
    trees, text = xgboost(TWO, **BINARY), lightgbm(AMOUNT).model_to_string()
    sound, linear = trees.save_raw("json"), xgb.train({"booster": "gblinear"}, xgb.DMatrix(FULL, AMOUNT), 1)
    forest = treelite.sklearn.import_model(ensemble.RandomForestClassifier(1).fit(FULL, THREE))
    cases = {
        "columns": (sound, config(columns=4, **CLASS), "has 4 columns, but the model has 5 features"),
        "width": (forest.serialize_bytes(), config(2, **PROBABILITIES), "the model gives 3 for each row"),
        "name": (sound, config(**CLASS).replace("input__0", "x"), "Name it 'input__0'"),
        "kind": (sound, config(model_type="catboost", **CLASS), "'model_type' must be one of"),
        "flag": (sound, config(is_classifier="maybe"), "'is_classifier' must be"),
        "pickle": (pickle.dumps(trees), config(**CLASS), "not with dump_model or pickle"),
        "linear": (linear.save_raw("ubj"), config(**SCORES), "gblinear"),
        "cut_text": (text[: text.index("Tree=3")].encode(), config(**SCORES), "cut short"),
        "cut_ubj": (trees.save_raw("ubj")[:3000], config(**CLASS), "cut short"),
    }
    for name, (content, text, words) in cases.items():
        (write_model(server.repository, name, text) / "xgboost.model").write_bytes(content)
        assert_error(control(server, "load", name), 400, words)
        (tmp_path / name).symlink_to(server.repository / name)
    (write_model(tmp_path, "sound", config(2, shap(6), **PROBABILITIES)) / "xgboost.json").write_bytes(sound)
    report = finish(start("check", tmp_path), 1)
    assert [name for name, (*_, words) in cases.items() if words not in report] == []
    assert "sound/" not in report


def test_serve_takes_a_wrapper_that_stopped_early(tmp_path):
    model = stopped_early()
    model.save_model(tmp_path / "churn.ubj")
    file = (tmp_path / "churn.ubj").rename(tmp_path / "churn.bst")
    with serving(file, tmp_path) as server:
        assert json.loads(run_printed_curl(server.wait()))["outputs"][0]["shape"] == [1, 3]
        many = np.tile(ROWS, (500, 1))
        assert_close(predict(server, many, "churn")["output__0"], model.predict_proba(many))
        assert "dynamic_batching" in config_of(server, "churn")


def test_serve_takes_a_model_of_a_data_frame_and_names_its_columns(tmp_path):
    frame = pd.DataFrame(TRAINING, columns=["a", "b", "c", "d", "größe"])
    frame["größe"] = pd.Categorical([f"size {code}" for code in frame["größe"]])
    model = xgb.XGBRegressor(n_estimators=8, enable_categorical=True, n_jobs=1).fit(frame, AMOUNT)
    model.save_model(tmp_path / "price.json")
    with serving(tmp_path / "price.json", tmp_path) as server:
        (output,) = ok(infer(server.wait(), "price", tensor("input__0", "FP32", TRAINING.tolist())))[
            "outputs"
        ]
        assert_close(np.reshape(output["data"], output["shape"]), model.predict(frame)[:, None])
        assert "takes these columns: a, b, c, d, größe" in server.log()


def test_serve_takes_a_lightgbm_file_from_windows(tmp_path):
    model = lightgbm(TWO, objective="binary")
    (tmp_path / "risk.txt").write_text(model.model_to_string(), "utf-8-sig", newline="\r\n")
    with serving(tmp_path / "risk.txt", tmp_path) as server:
        assert_close(predict(server.wait(), model="risk")["output__0"], model.predict(ROWS)[:, None])


def test_serve_refuses_a_file_that_is_no_model(tmp_path):
    xgboost(AMOUNT).dump_model(tmp_path / "dump.json", dump_format="json")
    (tmp_path / "notes.txt").write_text("tree\nplanting\n")
    for name in ("dump.json", "notes.txt"):
        assert "it is not an XGBoost, LightGBM or Treelite model" in finish(
            start("serve", tmp_path / name), 1
        )
