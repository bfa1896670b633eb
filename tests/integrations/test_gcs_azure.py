"""Repositories at gs:// and as://, against emulators. test_s3.py has more on the code that all stores share."""

import contextlib
import gzip
import json
import random
import signal

import pytest
from emulators import ACCOUNT, KEY, Azurite, Gcs, TokenIssuer

from kit.command import run_printed_curl, serving
from kit.rest import control, index, is_ready, load
from kit.server import HOST, exit_status, free_ports
from kit.stored_models import added, adder, copies, weights
from kit.waiting import PATIENCE, eventually, later, until

EXPLICIT = "--model-control-mode=explicit"


@pytest.fixture(scope="module")
def gcs(tmp_path_factory):
    with Gcs(tmp_path_factory.mktemp("gcs")).running() as emulator:
        yield emulator


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    with Azurite(tmp_path_factory.mktemp("azure")).running() as emulator:
        yield emulator


@pytest.fixture(params=["gcs", "azure"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def mount(tmp_path):
    (tmp_path / "mount").mkdir()
    return tmp_path / "mount"


@pytest.fixture
def issuer():
    with TokenIssuer() as issuer:
        yield issuer


@pytest.fixture
def start(serve, mount):
    """A server that reads the bucket through `server.proxy`, and keeps its copies in `mount`."""
    servers = []
    with contextlib.ExitStack() as proxies:

        def start(store, bucket, *flags, path="models", env=None, probe="ready", tls=False, query=""):
            proxy = proxies.enter_context(store.proxy(tls))
            proxy.listing_query = query
            own = {store.mount_variable: str(mount), "NODE_EXTRA_CA_CERTS": str(store.certificate)}
            env = {**store.env(proxy.url), **own, **(env or {})}
            server = serve(f"--model-repository={store.address(bucket, path)}", *flags, env=env, probe=probe)
            server.proxy = proxy
            servers.append(server)
            return server

        yield start
    for server in servers:
        assert KEY not in server.log() and "Warning" not in server.log()


def test_a_public_model_arrives_whole_over_many_pages_and_leaves_nothing(start, store, mount):
    files = {name: name.encode() for name in ["1/a b+c%20&<é>?#", "1/deep/er/file", "1/007"]}
    files |= {"1/empty": b"", "1/large": random.Random(0).randbytes(16 * 2**20 + 1)}
    others = {f"models/{name}/config.pbtxt": "" for name in ["a", "b", "c", ".git"]}
    own = {f"models/m/{path}": content for path, content in files.items()}
    bucket = store.new_bucket(own | others | adder("m", 7), public=True)
    if isinstance(store, Gcs):
        files["1/zipped"] = b"as gcloud storage cp --gzip-local stores it" * 100
        store.put(bucket, "models/m/1/zipped", gzip.compress(files["1/zipped"]), contentEncoding="gzip")
        store.put(bucket, "models/m/1/folder/", b"")
    else:
        store.put(bucket, "models/m/1/folder", b"", **{"meta-hdi_isfolder": "true"})
    env = {"AZURE_STORAGE_KEY": ""}
    server = start(store, bucket, EXPLICIT, "--load-model=m", env=env, query=store.small_pages)

    assert added(server, "m") == 7 and [row["name"] for row in index(server)] == ["a", "b", "c", "m"]
    [copy] = [file.parent for file in copies(mount)]
    assert [path for path in files if (copy / path).read_bytes() != files[path]] == []
    assert (copy / "1/folder").is_dir()
    assert server.proxy.downloads.count("models/m/1/large") == 2 and server.proxy.listings >= 10
    assert server.proxy.authorizations == {None}
    assert server.stop() == 0 and list(mount.iterdir()) == []


def test_polls_download_only_what_changed_and_a_false_listing_unloads_nothing(start, store):
    bucket = store.new_bucket(adder("m", 1))
    server = start(store, bucket, "--model-control-mode=poll", "--repository-poll-secs=1")
    proxy = server.proxy
    proxy.downloads.clear()
    store.put_all(bucket, {"models/m/1/weights": weights(2)})
    eventually(lambda: added(server, "m"), 2)
    assert proxy.downloads == ["models/m/1/weights"]

    proxy.fault = lambda each: each.fail(200, "Welcome")
    until(lambda: "not a listing" in server.log(), what="the failure's line")
    assert added(server, "m") == 2
    for key in adder("m", 1):
        store.delete(bucket, key)
    proxy.mend()
    eventually(lambda: is_ready(server, "m"), False)


def test_broken_downloads_change_nothing_and_a_signal_ends_a_stalled_one(start, store, mount):
    bucket = store.new_bucket(adder("m", 1))
    server = start(store, bucket, EXPLICIT, "--load-model=m")
    proxy = server.proxy
    store.put_all(bucket, {"models/m/1/weights": weights(2)})
    for fault, words in [
        (lambda each: setattr(each, "ending", "cut"), "in reach"),
        (lambda each: setattr(each, "body", each.body[::-1]), "does not match the MD5"),
        (lambda each: each.fail(503, "ServerBusy"), "(503)"),
    ]:
        proxy.downloads.clear()
        proxy.fault = lambda each, fault=fault: each.key and fault(each)
        answer = control(server, "load", "m")
        assert (
            f"cannot download '{store.address(bucket)}/m/1/weights'" in answer.text and words in answer.text
        )
        assert proxy.downloads == ["models/m/1/weights"] * 3 and added(server, "m") == 1

    def delete_after_the_listing(each):
        if b"spare" in each.body and b"config.pbtxt" in each.body:
            proxy.mend()
            store.delete(bucket, "models/m/1/spare")

    store.put_all(bucket, {"models/m/1/spare": "soon gone"})
    proxy.fault = delete_after_the_listing
    load(server, "m")
    assert added(server, "m") == 2 and "models/m/1/spare" in proxy.downloads
    store.put_all(bucket, {"models/m/1/weights": weights(5)})

    def replace_after_the_listing(each):
        if b"weights" in each.body:
            proxy.mend()
            store.put_all(bucket, {"models/m/1/weights": weights(3)})

    proxy.fault = replace_after_the_listing
    load(server, "m")
    assert added(server, "m") == 3

    store.put_all(bucket, {"models/m/1/weights": weights(4)})
    proxy.end("weights", "stall")
    loading = later(control, server, "load", "m")
    assert proxy.stalled.wait(PATIENCE)
    assert server.stop(signal.SIGTERM, PATIENCE) == 0 and list(mount.iterdir()) == []
    assert not loading.result().ok


def test_a_repository_that_cannot_be_read_stops_the_start_with_the_remedy(start, store, tmp_path):
    bucket = store.new_bucket(adder("m", 1))
    (tmp_path / "file").write_text(KEY)
    cases = [
        ("absent", {}, "'s name"),
        (bucket, {"env": store.env(f"http://{HOST}:{free_ports(1)[0]}")}, "ECONNREFUSED"),
    ]
    if isinstance(store, Gcs):
        key = {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "file")}
        cases += [(bucket, {"env": key, "tls": True}, "is not JSON")]
    else:
        cases += [
            (bucket, {"env": {"AZURE_STORAGE_KEY": ""}}, "No credentials were found"),
            (bucket, {"env": {"AZURE_STORAGE_AUTH_TYPE": "managed"}}, "key, managed_identity or default"),
            (bucket, {"env": {"NODE_EXTRA_CA_CERTS": ""}, "tls": True}, "set NODE_EXTRA_CA_CERTS"),
        ]
    for name, options, words in cases:
        server = start(store, name, probe=None, **options)
        assert exit_status(server) == 1 and words in server.log(), server.log()


def test_serve_takes_an_address(store, tmp_path):
    bucket = store.new_bucket(adder("m", 5))
    with store.proxy() as proxy, serving(store.address(bucket), tmp_path, env=store.env(proxy.url)) as server:
        assert json.loads(run_printed_curl(server))["model_name"] == "m"


def test_gcs_exchanges_a_workload_identity_from_tritons_file_for_a_token(start, gcs, issuer, tmp_path):
    bucket = gcs.new_bucket(adder("m", 1))
    (tmp_path / "subject").write_text("the-pods-token")
    key = {
        "type": "external_account",
        "audience": "pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": issuer.url,
        "credential_source": {"file": str(tmp_path / "subject")},
    }
    (tmp_path / "key.json").write_text(json.dumps(key))
    entries = {"": "absent.json", f"gs://{bucket}": str(tmp_path / "key.json")}
    (tmp_path / "triton.json").write_text(json.dumps({"gs": entries}))
    env = {"TRITON_CLOUD_CREDENTIAL_PATH": str(tmp_path / "triton.json")}
    server = start(gcs, bucket, EXPLICIT, "--load-model=m", env=env, tls=True)
    assert added(server, "m") == 1 and server.proxy.authorizations == {f"Bearer {issuer.token}"}
    [request] = issuer.requests
    assert "subject_token=the-pods-token" in request and "devstorage.read_only" in request

    server.proxy.fault = lambda each: each.fail(403, "Forbidden")
    assert "storage.objects.list" in control(server, "load", "m").text
    server.proxy.mend()
    issuer.refuses = True
    assert "gave no access token (invalid_grant)" in control(server, "load", "m").text
    issuer.refuses = False
    load(server, "m")


def test_azure_reads_tritons_file_again_and_takes_a_managed_identity(start, azure, issuer, tmp_path):
    bucket = azure.new_bucket(adder("m", 1))
    file = tmp_path / "triton.json"

    def write(**entry):
        file.write_text(json.dumps({"as": {"": {"account_key": "AAAA"}, f"as://{ACCOUNT}/{bucket}": entry}}))

    write(account_str=ACCOUNT, account_key=f"{KEY}\n")
    # With these two, the SDK asks the issuer in place of the machine's metadata server.
    env = {
        "IDENTITY_ENDPOINT": issuer.url,
        "IDENTITY_HEADER": "test",
        "TRITON_CLOUD_CREDENTIAL_PATH": str(file),
    }
    server = start(azure, bucket, EXPLICIT, "--load-model=m", env=env, tls=True)
    write(account_key="AAAA")
    server.proxy.fault = lambda each: each.fail(403, "AuthenticationFailed")
    control(server, "load", "m")
    server.proxy.mend()
    assert "Check the account and its key" in control(server, "load", "m").text

    write(auth_type="managed_identity", client_id="reader")
    issuer.refuses = True
    assert "gave no access token" in control(server, "load", "m").text
    issuer.refuses = False
    server.proxy.authorizations.clear()
    azure.put_all(bucket, {"models/m/1/weights": weights(2)})
    load(server, "m")
    assert added(server, "m") == 2 and server.proxy.authorizations == {f"Bearer {issuer.token}"}
    assert "client_id=reader" in issuer.requests[-1]
