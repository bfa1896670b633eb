"""Installing outside the checkout, on a machine that reaches npm's registry and not ONNX Runtime's downloads."""

import json
import re
import shlex

import pytest
from installing import assert_serves_examples, copy_examples, copy_sources, user_environment

from kit.gguf_models import write_scripted
from kit.rest import ok, post
from kit.server import CHECKOUT, Server
from programs import run


@pytest.fixture(scope="module")
def env():
    with user_environment() as env:
        yield env


@pytest.fixture(scope="module")
def npm10(tmp_path_factory, env):
    """It runs every install script, which later versions ask or warn about."""
    folder = tmp_path_factory.mktemp("npm10")
    run("npm", "install", "--prefer-offline", "--prefix", folder, "npm@10", env=env)
    return folder / "node_modules/.bin/npm"


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    clone = copy_sources(tmp_path_factory.mktemp("despina"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=All"]):
        run("git", *author, *arguments, cwd=clone)
    return f"git+{clone.as_uri()}"


def pack(source, folder, env):
    folder.mkdir()
    run("npm", "pack", "--prefer-offline", source, cwd=folder, env=env)
    (file,) = folder.iterdir()
    return file


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "package.json").write_text("{}")
    return folder


def assert_works(program, repository):
    write_scripted(repository / "moon/1/model.gguf", ["Des", "pina"])
    with Server(copy_examples(repository), command=shlex.quote(str(program))) as server:
        assert_serves_examples(server.wait())
        chat = {"model": "moon", "messages": [{"role": "user", "content": "Name a moon."}], "temperature": 0}
        assert ok(post(server, "/v1/chat/completions", chat))["choices"][0]["message"]["content"] == "Despina"
        assert server.stop() == 0


def test_a_global_install_of_a_tarball_from_git_serves_and_can_fetch_cuda(git_url, tmp_path, repository, env):
    tarball = pack(git_url, tmp_path / "pack", env)
    run("npm", "install", "--prefer-offline", "--global", "--prefix", tmp_path, tarball, env=env)
    assert_works(tmp_path / "bin/despina", repository)

    installed = tmp_path / "lib/node_modules/despina"
    assert "MIT License" in (installed / "vendor/onnxruntime-node/LICENSE").read_text()
    assert "ThirdPartyNotices.txt" in (installed / "vendor/onnxruntime-node/NOTICE").read_text()
    # The downloader has all that it imports, and gets as far as the network.
    said = run("npm", "run", "install-cuda", "--prefix", installed, env=env, status=1)
    assert f"ECONNREFUSED {env['GLOBAL_AGENT_HTTPS_PROXY'].removeprefix('http://')}" in said
    assert "could not download the CUDA provider" in said and not list(installed.rglob("*_providers_*"))


def test_npm_10_installs_the_checkouts_tarball_into_a_project(npm10, tmp_path, project, repository, env):
    tarball = pack(CHECKOUT, tmp_path / "pack", env)
    run(npm10, "install", "--prefer-offline", tarball, cwd=project, env=env)
    assert_works(project / "node_modules/.bin/despina", repository)


def test_npm_10_installs_from_a_git_url(npm10, git_url, project, repository, env):
    run(npm10, "install", "--prefer-offline", git_url, cwd=project, env=env)
    assert_works(project / "node_modules/.bin/despina", repository)


def test_the_downloaders_dependencies_are_ours():
    ours = json.loads((CHECKOUT / "package.json").read_text())["dependencies"]
    theirs = json.loads((CHECKOUT / "vendor/onnxruntime-node/package.json").read_text())["dependencies"]
    del theirs["onnxruntime-common"]  # For the maker's binding, which is not used.
    assert theirs.items() <= ours.items()


def test_the_manual_names_the_wheel_of_our_onnx_runtime():
    version = json.loads((CHECKOUT / "vendor/onnxruntime-node/package.json").read_text())["version"]
    manual = (CHECKOUT / "docs/operations/deployment.md").read_text()
    assert set(re.findall(r"onnxruntime.gpu(?:==|-)([\d.]+)", manual)) == {version}
