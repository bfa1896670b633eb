"""Data, pipelines and calls for the tests of models on tables."""

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from kit.rest import get, infer, ok, tensor

_random = np.random.default_rng(0)
ROWS = 120
PEOPLE = pd.DataFrame(
    {
        "age": np.where(_random.random(ROWS) < 0.1, np.nan, _random.uniform(18, 80, ROWS)),
        "city": pd.Series(_random.choice(np.array(["Oslo", "São Paulo", "Xi'an", np.nan], object), ROWS)),
        "rooms": _random.choice([2, 3, 5], ROWS),
        "member": _random.random(ROWS) < 0.5,
    }
)
CHURNS = np.where((PEOPLE.age.fillna(40) > 45) ^ (PEOPLE.city == "Oslo"), "leaves", "stays")
NUMBERS = _random.normal(size=(ROWS, 3))
TARGET = NUMBERS @ [1.0, -2.0, 0.5] + _random.normal(size=ROWS)


def columns(*more):
    return ColumnTransformer(
        [
            ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), ["age"]),
            ("words", make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), ["city"]),
            ("codes", OneHotEncoder(), slice("rooms", "member")),
            *more,
        ]
    )


def churn_pipeline():
    return make_pipeline(columns(), LogisticRegression())


def tensors_of(server, model, side="inputs"):
    return {
        each["name"]: (each["datatype"], each["shape"])
        for each in ok(get(server, f"/v2/models/{model}"))[side]
    }


def send(server, model, table, **fields):
    """`table` is a DataFrame, whose missing strings travel as empty ones, or arrays by name."""
    inputs = []
    for name, (datatype, shape) in tensors_of(server, model).items():
        if name in table:
            values = table[name]
            if isinstance(table, pd.DataFrame):
                values = values.fillna("") if datatype == "BYTES" else values
            values = np.asarray(values)
            values = values[:, None] if values.ndim < len(shape) else values
            inputs.append(tensor(name, datatype, values.tolist()))
    return infer(server, model, *inputs, **fields)


def predict(server, model, table, **fields):
    outputs = ok(send(server, model, table, **fields))["outputs"]
    return {each["name"]: np.reshape(each["data"], each["shape"]) for each in outputs}


def assert_same(served, own):
    own = np.asarray(own)
    own = own[:, None] if own.ndim < served.ndim else own
    if own.dtype.kind == "f":
        np.testing.assert_allclose(served, own, rtol=0, atol=1e-5, strict=False)
        assert served.shape == own.shape
    else:
        assert served.tolist() == own.tolist()
