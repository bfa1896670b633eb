"""What a NAS syncs into a bucket, a bucket with no model, and an emptied configuration in one."""

from test_s3 import EXPLICIT

from kit.command import ANY_PORTS, finish, start
from kit.rest import assert_error, control, index, load
from kit.stored_models import added, adder


def test_clutter_is_no_model_and_an_emptied_config_replaces_none(bucket, serve):
    bucket.put_all({**adder("m", 3), **adder("#recycle", 4)})
    server = serve(f"--model-repository={bucket.url()}", EXPLICIT, "--load-model=*", env=bucket.env)
    assert [row["name"] for row in index(server)] == ["m"]
    bucket.put_all({"models/m/1/@eaDir/weights@SynoResource": "new", "models/m/$RECYCLE.BIN/desktop.ini": ""})
    load(server, "m")
    assert server.log().count("loaded model") == 1

    bucket.put_all({"models/m/config.pbtxt": ""})
    assert_error(control(server, "load", "m"), 400, f"{bucket.url()}/m/config.pbtxt is empty")
    assert added(server, "m") == 3


def test_serve_says_what_a_path_without_a_model_holds(bucket):
    bucket.put_all({"models/model.onnx": "weights", "models/@eaDir/thumbnail": ""})
    output = finish(start("serve", bucket.url(), *ANY_PORTS, env=bucket.env), 1)
    assert "holds no model, only 'model.onnx'." in output
