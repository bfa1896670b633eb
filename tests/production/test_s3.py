"""Repositories in S3, against a real store."""

import base64
import io
import json
import random
import signal
import ssl
import subprocess
import sys
import tarfile
import zlib

import pytest
from s3_store import KEY_ID, SECRET

from kit.command import run_printed_curl, serving
from kit.repository import ensemble, step
from kit.rest import assert_error, control, healthy, index, infer, is_ready, load, tensor, unload
from kit.server import exit_status, free_ports
from kit.store_proxy import Proxy
from kit.stored_models import added, adder, copies, weights
from kit.waiting import PATIENCE, SOON, eventually, later, until

EXPLICIT = "--model-control-mode=explicit"
POLL = ("--model-control-mode=poll", "--repository-poll-secs=1")


def checksum(each, content=None):
    crc = zlib.crc32(content or each.body).to_bytes(4, "big")
    each.headers["x-amz-checksum-crc32"] = base64.b64encode(crc).decode()


@pytest.fixture
def proxy(s3):
    with Proxy(s3.address) as proxy:
        yield proxy


@pytest.fixture
def mount(tmp_path):
    (tmp_path / "mount").mkdir()
    return tmp_path / "mount"


@pytest.fixture
def start(serve, bucket, proxy, mount):
    """A server that reads the bucket through the proxy, and keeps its copies in `mount`."""
    servers = []

    def start(*flags, url=None, env=None, probe="ready"):
        env = {**bucket.env, "TRITON_AWS_MOUNT_DIRECTORY": str(mount), **(env or {})}
        location = url or bucket.url(address=proxy.address)
        servers.append(serve(f"--model-repository={location}", *flags, env=env, probe=probe))
        return servers[-1]

    yield start
    for server in servers:
        assert SECRET not in server.log() and "Warning" not in server.log()


def test_a_model_of_over_a_thousand_objects_arrives_whole_and_leaves_nothing(start, bucket, mount):
    files = {f"1/data/{n:04}": str(n).encode() for n in range(1050)}
    files |= {name: name.encode() for name in ["1/a b+c%20&<é>", "1/deep/er/file"]}
    files |= {"1/empty": b"", "1/large": random.Random(0).randbytes(33 * 2**20 + 1)}
    bucket.put_all({f"models/m/{path}": content for path, content in files.items()})
    bucket.put_all({**adder("m", 7), "models/m/1/folder/": "", "models/README": "", "models/.git/HEAD": ""})
    server = start(url=f"s3://{bucket.name}//models/")  # The endpoint is the environment's.

    assert added(server, "m") == 7 and [row["name"] for row in index(server)] == ["m"]
    [copy] = [file.parent for file in copies(mount)]
    assert [path for path in files if (copy / path).read_bytes() != files[path]] == []
    assert (copy / "1/folder").is_dir()
    assert server.stop() == 0 and list(mount.iterdir()) == []


def test_over_a_thousand_models_are_listed_and_only_the_loaded_one_is_downloaded(start, bucket, proxy, mount):
    bucket.put_all({f"models/a{n:04}/config.pbtxt": "" for n in range(1010)} | adder("z", 1))
    server = start(EXPLICIT, "--load-model=z")
    assert len(index(server)) == 1011 and added(server, "z") == 1
    assert sorted(proxy.downloads) == sorted(adder("z", 1))
    assert_error(control(server, "load", "a"), 400, "no repository has a folder of that name")
    unload(server, "z")
    eventually(lambda: copies(mount), [])


def test_polls_download_only_what_changed_and_an_unreachable_store_unloads_nothing(
    start, bucket, proxy, mount
):
    def polls(count):
        seen = []
        before = proxy.fault
        proxy.fault = lambda each: (seen.append(b"<Delimiter>/" in each.body), before(each))
        until(lambda: sum(seen) >= count)
        proxy.fault = before

    bucket.put_all(adder("m", 1) | {"models/chain/config.pbtxt": ensemble(step("m", "X", "Y"))})
    bucket.put("models/broken/config.pbtxt", "nonsense")
    server = start(*POLL, "--exit-on-error=false", "--strict-readiness=false")
    assert f"{bucket.url(address=proxy.address)}/broken/config.pbtxt:1" in server.log()
    proxy.downloads.clear()
    bucket.put("models/m/1/weights", weights(1))
    polls(2)
    assert proxy.downloads == [] and server.log().count("loaded model 'm'") == 1

    bucket.put("models/m/1/weights", weights(2))
    eventually(lambda: added(server, "chain"), 2)
    assert proxy.downloads == ["models/m/1/weights"]
    until(lambda: len(copies(mount, "m")) == 1, what="the old copy to go")

    proxy.fault = lambda each: each.fail(503, "SlowDown")
    until(lambda: "SlowDown" in server.log())
    proxy.fault = lambda each: setattr(each, "body", b"<html><body>Down for maintenance</body></html>")
    until(lambda: "not a whole S3 listing" in server.log())
    assert added(server, "chain") == 2 and healthy(server, "health/ready")

    proxy.mend()
    bucket.delete(*adder("m", 0), "models/chain/config.pbtxt", "models/broken/config.pbtxt")
    eventually(lambda: copies(mount), [])
    assert not is_ready(server, "m")


def test_a_download_that_fails_halfway_changes_nothing(start, bucket, proxy, mount):
    bucket.put_all(adder("m", 1))
    server = start(EXPLICIT, "--load-model=m", "--model-load-timeout-secs=3")
    [copy] = copies(mount)
    bucket.put_all(adder("m", 2, batch=4))

    def cut(each):
        each.ending = "cut"

    def corrupt(each):
        each.body = each.body.replace(b"2", b"3")

    for faults, words in [
        ([cut], "1/weights': aborted. Check that the store is up"),
        ([checksum, cut], "1/weights': aborted"),
        ([checksum, corrupt], "Checksum mismatch"),
        ([lambda each: setattr(each, "body", b"3")], "1 bytes in place of 100000"),
        ([lambda each: each.fail(403, "AccessDenied")], "s3:GetObject"),
        ([lambda each: setattr(each, "ending", "stall")], "raise --model-load-timeout-secs"),
    ]:
        proxy.fault = lambda each: each.key.endswith("weights") and [fault(each) for fault in faults]
        assert_error(control(server, "load", "m"), 400, words)
        assert added(server, "m") == 1 and healthy(server, "health/ready")
        assert list(mount.glob("*/*")) == [copy.parents[1]]

    passing = [lambda each: each.fail(500, "InternalError"), cut]
    proxy.fault = lambda each: each.key.endswith("weights") and passing and passing.pop()(each)
    load(server, "m")
    assert added(server, "m") == 2 and passing == []


def test_a_range_is_not_held_against_the_checksum_of_its_whole_object(start, bucket, proxy):
    large = bytes(17 * 2**20)
    bucket.put_all(adder("m", 1) | {"models/m/1/large": large})
    proxy.fault = lambda each: each.status == 206 and checksum(each, large)
    assert added(start(), "m") == 1 and proxy.downloads.count("models/m/1/large") == 2


def test_objects_that_change_during_a_download_are_noticed(start, bucket, proxy):
    bucket.put_all(adder("m", 1))
    server = start(EXPLICIT)
    numbers = [2]

    def upload_after_download(each):
        if each.key.endswith("weights") and numbers:
            bucket.put(each.key, weights(numbers.pop()))

    proxy.fault = upload_after_download
    load(server, "m")
    assert added(server, "m") == 2 and proxy.downloads.count("models/m/1/model.py") == 1

    def upload_after_listing(each):
        if b"weights</Key>" in each.body and numbers:
            bucket.put("models/m/1/weights", weights(numbers.pop()))

    bucket.put("models/m/1/weights", weights(3))
    numbers[:] = [4]
    proxy.fault = upload_after_listing
    load(server, "m")
    assert added(server, "m") == 4

    bucket.put("models/m/1/weights", weights(5))
    numbers[:] = range(10, 20)
    assert_error(control(server, "load", "m"), 400, "kept changing")
    assert added(server, "m") == 4


@pytest.mark.parametrize(("how", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_signal_ends_a_download_and_leaves_no_copy(start, bucket, proxy, mount, how, status):
    bucket.put_all(adder("m", 1))
    proxy.end("weights", "stall")
    server = start(probe=None)
    assert proxy.stalled.wait(PATIENCE) and list(mount.iterdir())
    assert server.stop(how, SOON) == status
    eventually(lambda: list(mount.iterdir()), [])


def test_a_shutdown_answers_a_load_that_waits_for_a_listing(start, bucket, proxy):
    bucket.put_all(adder("m", 1))
    server = start(EXPLICIT)
    proxy.end("", "stall")
    loading = later(control, server, "load", "m")
    assert proxy.stalled.wait(PATIENCE)
    assert server.stop(timeout=SOON) == 0
    assert_error(loading.result(), 503, "stopping")


def test_an_environment_comes_with_its_model_as_an_archive_or_a_folder(start, bucket):
    python = f'#!/bin/sh\nexec "{sys.executable}" "$@"\n'.encode()
    archive, entry = io.BytesIO(), tarfile.TarInfo("bin/python")
    entry.size, entry.mode = len(python), 0o755
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(entry, io.BytesIO(python))
    bucket.put_all({"models/packed/env.tar.gz": archive.getvalue(), "models/loose/env/bin/python": python})
    for name, path in {"packed": "env.tar.gz", "loose": "env", "beside": "../env.tar.gz"}.items():
        bucket.put_all(adder(name, 1, EXECUTION_ENV_PATH=f"$$TRITON_MODEL_DIRECTORY/{path}"))
    server = start(EXPLICIT, "--load-model=packed", "--load-model=loose")
    assert added(server, "packed") == added(server, "loose") == 1
    assert_error(control(server, "load", "beside"), 400, "only the model's own folder is copied")


def test_tritons_credentials_file_goes_by_the_longest_name_and_is_read_again(start, bucket, proxy, tmp_path):
    def write(secret):
        right = {"key_id": KEY_ID, "secret_key": f"{secret}\n", "region": "us-east-1"}
        entries = {"": {"key_id": "a", "secret_key": "b"}, f"s3://{proxy.address}/{bucket.name}": right}
        file.write_text(json.dumps({"s3": entries}), encoding="utf-8-sig")

    file = tmp_path / "credentials.json"
    write(SECRET)
    bucket.put_all(adder("m", 1))
    server = start(
        EXPLICIT, env={"TRITON_CLOUD_CREDENTIAL_PATH": str(file), "AWS_SECRET_ACCESS_KEY": "wrong"}
    )
    proxy.fault = lambda each: each.fail(400, "ExpiredToken")
    assert_error(control(server, "load", "m"), 503, "Check the credentials")
    proxy.mend()
    file.write_text(f'{{"s3": {{"": {{"secret_key": {SECRET}}}}}}}')
    refusal = control(server, "load", "m")
    assert_error(refusal, 503, "is not JSON")
    assert SECRET[:8] not in refusal.text
    write(SECRET)
    load(server, "m")


def test_a_profile_and_tls(start, bucket, tmp_path):
    key, certificate, profiles = tmp_path / "key.pem", tmp_path / "certificate.pem", tmp_path / "credentials"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=store -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    profiles.write_text(f"[models]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\n")
    env = {"AWS_SECRET_ACCESS_KEY": "", "AWS_PROFILE": "models", "AWS_SHARED_CREDENTIALS_FILE": str(profiles)}
    bucket.put_all(adder("m", 1))
    with Proxy(bucket.store.address, context) as proxy:
        url = bucket.url(address=f"https://{proxy.address}")
        doubting = start(url=url, env=env, probe=None)
        assert added(start(url=url, env={**env, "NODE_EXTRA_CA_CERTS": str(certificate)}), "m") == 1
        assert exit_status(doubting) == 1 and "NODE_EXTRA_CA_CERTS" in doubting.log()


def test_a_repository_that_cannot_be_read_stops_the_start_with_the_remedy(start, bucket, tmp_path):
    bucket.put_all(adder("m", 1))
    (tmp_path / "file").touch()
    for url, env, words in [
        (bucket.url("modles"), {}, "Correct the path"),
        (f"s3://{bucket.store.address}/absent/models", {}, "Correct the bucket's name"),
        (bucket.url(address=f"127.0.0.1:{free_ports(1)[0]}"), {}, "ECONNREFUSED"),
        (bucket.url(address=f"{KEY_ID}:{SECRET}@{bucket.store.address}"), {}, "Credentials go in"),
        (None, {"AWS_SECRET_ACCESS_KEY": f"{SECRET}-2"}, "SignatureDoesNotMatch"),
        (None, {"AWS_ACCESS_KEY_ID": ""}, "No credentials were found"),
        (None, {"TRITON_AWS_MOUNT_DIRECTORY": str(tmp_path / "file")}, "name a writable folder"),
    ]:
        server = start(url=url, env=env, probe=None)
        assert exit_status(server) == 1 and words in server.log(), server.log()


def test_serve_takes_a_public_bucket_without_credentials(bucket, tmp_path):
    bucket.put_all(adder("m", 5))
    bucket.make_public()
    with serving(bucket.url(), tmp_path, env={**bucket.env, "AWS_ACCESS_KEY_ID": ""}) as server:
        assert json.loads(run_printed_curl(server))["model_name"] == "m"


def test_on_demand_removes_an_evicted_copy_and_keeps_an_outage_from_clients(start, bucket, proxy, mount):
    bucket.put_all(adder("m", 1))
    server = start("--model-control-mode=on-demand", "--model-idle-secs=1", env={"AWS_MAX_ATTEMPTS": "1"})
    assert added(server, "m") == 1
    eventually(lambda: copies(mount), [])
    proxy.fault = lambda each: each.fail(503, "SlowDown")
    refusal = infer(server, "m", tensor("X", "INT32", [0], [1, 1]))
    assert_error(refusal, 503, "failed to load")
    assert bucket.name not in refusal.text and "could not be looked up" in server.log()
    proxy.mend()
    until(lambda: is_ready(server, "m"), what="the back-off to end")
    assert added(server, "m") == 1


def test_on_demand_downloads_a_model_once_at_its_first_request(start, bucket, proxy):
    bucket.put_all(adder("m", 1) | adder("unasked", 2))
    server = start("--model-control-mode=on-demand")
    assert proxy.downloads == []
    assert [each.result() for each in [later(added, server, "m") for _ in range(4)]] == [1] * 4
    listings = proxy.listings
    assert added(server, "m") == 1 and proxy.listings == listings
    assert sorted(proxy.downloads) == sorted(adder("m", 1))
