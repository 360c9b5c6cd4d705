"""`download` against a loopback server that fails."""

import hashlib
import shutil
import socket
import ssl
import subprocess
import time
import zipfile
from email.utils import formatdate

import pytest

from tests.data.fixtures import toy_text
from tests.data.publishers import gz, publish, tarred, zipped
from tests.data.server import Reply, loopback

TEXT = toy_text()
PAGE = b"\n<!DOCTYPE html><html><body>Sign in</body></html>"
TOKEN = "hf_SecretSecret"


def serve_toy(world, *first, then=None, **facts):
    url = world.server.serve("toy.csv", TEXT, *first, then=then)
    world.toy_card({"url": url} | facts)
    return url


def ranges(world):
    return [request.headers.get("Range") for request in world.server.requests]


def test_a_cut_connection_resumes_where_it_stopped(cli, world):
    serve_toy(world, Reply(cut_after=30_000), Reply(cut_after=20_000))
    assert cli("download", "toy").code == 0
    assert ranges(world) == [None, "bytes=30000-", "bytes=50000-"]
    world.assert_holds_toy()


def test_tries_that_get_further_do_not_use_up_the_patience(cli, world):
    serve_toy(world, then=Reply(cut_after=5000))
    assert cli("download", "toy").code == 0
    assert set(world.waits) == {1.0} and len(world.waits) == len(TEXT) // 5000
    world.assert_holds_toy()


def test_a_host_that_ignores_range_starts_again(cli, world):
    serve_toy(world, Reply(cut_after=30_000), then=Reply(ranges=False))
    assert cli("download", "toy").code == 0
    world.assert_holds_toy()


@pytest.mark.parametrize(
    "host",
    [{}, {"if_range": False}, {"etag": False}],
    ids=["proper", "no If-Range", "no ETag"],
)
@pytest.mark.parametrize("second_call", [False, True])
def test_a_changed_file_is_not_spliced(cli, world, host, second_call):
    changed = Reply(content=toy_text(seed=1), **host)
    assert len(changed.content) == len(TEXT)
    outage = [Reply(status=404)] * second_call
    serve_toy(world, Reply(cut_after=30_000, **host), *outage, then=changed)
    assert not second_call or cli("download", "toy").code == 1
    assert cli("download", "toy").code == 0
    world.assert_holds_toy(seed=1)


def test_with_a_checksum_a_host_needs_no_validator_to_resume(cli, world):
    sha256 = hashlib.sha256(TEXT).hexdigest()
    serve_toy(world, then=Reply(cut_after=60_000, etag=False), sha256=sha256)
    assert cli("download", "toy").code == 0
    assert ranges(world) == [None, "bytes=60000-"]


def test_the_next_call_resumes_and_a_spoilt_half_is_fetched_again(cli, world):
    sha256 = hashlib.sha256(TEXT).hexdigest()
    serve_toy(world, Reply(cut_after=30_000), Reply(status=404), sha256=sha256)
    world.assert_failed(cli("download", "toy"), "404")
    (half,) = world.data_dir.glob("raw/*/.partial")
    half.write_bytes(b"9" + half.read_bytes()[1:])
    assert cli("download", "toy").code == 0
    assert ranges(world)[2:] == ["bytes=29999-", None]
    world.assert_holds_toy()


def test_a_wrong_range_is_not_appended(cli, world):
    wrong = Reply(headers={"Content-Range": f"bytes 0-99/{len(TEXT)}"})
    serve_toy(world, Reply(cut_after=30_000), wrong)
    assert cli("download", "toy").code == 0
    assert ranges(world) == [None, "bytes=30000-", None]


def test_without_a_length_the_cards_size_shows_a_cut(cli, world):
    serve_toy(world, then=Reply(length=False, cut_after=50_000), bytes=len(TEXT))
    assert cli("download", "toy").code == 0
    assert ranges(world) == [None, "bytes=50000-"]
    world.assert_holds_toy()


def test_without_any_size_the_archive_shows_a_cut_and_is_not_kept(cli, world):
    cut = Reply(length=False, cut_after=9000)
    world.toy_card(world.server.serve("toy.gz", gz(TEXT), cut, then=Reply(length=False)))
    world.assert_failed(cli("download", "toy"), "toy.gz is cut short", "Get the file again")
    assert cli("download", "toy").code == 0
    world.assert_holds_toy()


@pytest.mark.parametrize(
    ("reply", "phrase", "tries"),
    [
        (Reply(status=403), "HTTP 403", 1),
        (Reply(status=404), "HTTP 404", 1),
        (Reply(status=429), "HTTP 429", 5),
        (Reply(status=429, headers={"Retry-After": 86_400}), "wait of 86,400 s", 1),
        (Reply(status=500), "HTTP 500", 5),
        (Reply(status=302, headers={"Location": "/toy.csv"}), "in a loop", 11),
        (Reply(status=302, headers={"Location": "file:///toy.csv"}), "from http to file", 1),
        (Reply(content=PAGE), "web page", 1),
        (Reply(content=b""), "after 0 bytes", 5),
        (Reply(cut_after=100, ranges=False), "was cut", 5),
    ],
)
def test_a_failing_host_gives_one_message_or_way_to_the_next(cli, world, reply, phrase, tries):
    url = serve_toy(world, then=reply)
    world.assert_failed(cli("download", "toy"), url, phrase, "--from")
    assert len(world.server.requests) == tries
    assert world.waits == ([1, 2, 4, 8] if tries == 5 else [])
    world.toy_card(url, world.server.serve("mirror.csv", TEXT))
    outcome = cli("download", "toy")
    assert outcome.code == 0 and phrase in outcome.err
    assert world.manifest("toy").download.source == "s2"
    assert world.raw_files() == []


def test_retry_after_is_heeded_in_both_forms(cli, world):
    later = formatdate(time.time() + 200, usegmt=True)
    busy = [Reply(status=429, headers={"Retry-After": when}) for when in (7, later, "soon")]
    serve_toy(world, *busy)
    assert cli("download", "toy").code == 0
    assert world.waits == [7, pytest.approx(170, abs=30), 4]


def test_a_stall_times_out_and_resumes(cli, world):
    serve_toy(world, Reply(stall_after=30_000))
    outcome = cli("download", "toy", "--timeout", 1)
    assert outcome.code == 0 and "nothing arrived for 1 s" in outcome.err
    world.assert_holds_toy()


def test_a_host_that_is_down_is_tried_twice(cli, world):
    with socket.socket() as closed:  # bound, so that the port stays ours, but not listening
        closed.bind(("127.0.0.1", 0))
        world.toy_card(f"http://127.0.0.1:{closed.getsockname()[1]}/toy.csv")
        world.assert_failed(cli("download", "toy"), "no connection", "after 2 tries")


@pytest.mark.parametrize(("kind", "digits"), [("sha256", 64), ("md5", 32)])
def test_a_wrong_checksum_fails_and_keeps_nothing(cli, world, kind, digits):
    url = serve_toy(world, **{kind: "a" * digits})
    world.assert_failed(cli("download", "toy"), url, hashlib.new(kind, TEXT).hexdigest())
    assert world.raw_files() == []
    assert cli("download", "toy", "--rows", 100).code == 0


@pytest.mark.parametrize("length", [True, False])
def test_a_file_longer_than_the_card_says_is_stopped(cli, world, length):
    serve_toy(world, then=Reply(length=length, stall_after=2000), bytes=1000)
    world.assert_failed(cli("download", "toy"), "the card's 1,000")


@pytest.mark.parametrize("rows", [(), ("--rows", 5)])
def test_an_endless_body_is_stopped(cli, world, rows):
    blank = b"\n" * 300_000
    url = world.server.serve("toy.csv", blank, then=Reply(length=False, stall_after=250_000))
    world.toy_card(url, max_bytes=100_000)
    world.assert_failed(cli("download", "toy", *rows), "runs past 100,000 bytes", "max_bytes")
    assert world.raw_files() == []


@pytest.mark.parametrize(
    "pack", [bytes, gz, lambda t: zipped({"toy.csv": t}), lambda t: gz(tarred({"toy.csv": t}))]
)
def test_a_sample_stops_the_transfer(cli, world, pack):
    packed = pack(toy_text(n_rows=40_000))
    url = world.server.serve("toy", packed, then=Reply(stall_after=len(packed) // 2))
    world.toy_card(url, source={"parts": {"all": "toy.csv"}})
    assert cli("download", "toy", "--rows", 100).code == 0
    assert len(world.server.requests) == 1 and not world.waits
    assert world.raw_files() == []
    assert world.manifest("toy-sample").splits["test"].rows == 10


@pytest.mark.parametrize("then", [Reply(), Reply(ranges=False)])
def test_a_sample_outlives_a_cut(cli, world, then):
    serve_toy(world, Reply(cut_after=30_001), then=then)
    assert cli("download", "toy", "--rows", 3000).code == 0
    world.assert_holds_toy(name="toy-sample", n_rows=3000)


def test_a_sample_of_a_changed_file_is_not_spliced(cli, world):
    serve_toy(world, Reply(cut_after=30_001), then=Reply(content=toy_text(seed=1)))
    outcome = cli("download", "toy", "--rows", 3000)
    world.assert_failed(outcome, "changed during the transfer", name="toy-sample")


def test_a_zip_that_cannot_be_streamed_is_fetched_whole(cli, world):
    world.toy_card(world.server.serve("toy.zip", zipped({"t.csv": TEXT}, zipfile.ZIP_LZMA)))
    assert cli("download", "toy", "--rows", 100).code == 0
    world.assert_holds_toy(name="toy-sample", n_rows=100)
    assert world.raw_files() == []


def test_a_sample_takes_a_zips_only_file_whatever_its_name(cli, world):
    world.toy_card(world.server.serve("toy.zip", zipped({"t.csv": TEXT})))
    assert cli("download", "toy", "--rows", 100).code == 0
    world.assert_holds_toy(name="toy-sample", n_rows=100)


def test_the_proxy_comes_from_the_environment(cli, world, monkeypatch):
    url = serve_toy(world)
    with loopback() as proxy:
        proxy.serve("toy.csv", TEXT)
        with monkeypatch.context() as patch:
            patch.setenv("HTTP_PROXY", proxy.origin)
            assert cli("download", "toy").code == 0
    assert [request.target for request in proxy.requests] == [url]
    assert not world.server.requests


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_certificates_are_checked(cli, world, tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=t"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with loopback(tls) as secure, monkeypatch.context() as patch:
        plain = Reply(status=302, headers={"Location": world.server.serve("toy.csv", TEXT)})
        world.toy_card(secure.serve("toy.csv", TEXT, plain))
        world.assert_failed(cli("download", "toy"), "certificate cannot be verified (self")
        patch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        world.assert_failed(cli("download", "toy"), "from https to http")
        assert cli("download", "toy").code == 0


def tokens(server):
    return [request.headers.get("Authorization") for request in server.requests]


def test_the_token_goes_to_its_host_and_no_further(cli, world, monkeypatch):
    card = publish(world.server, world.data_dir, "yahoo")
    name = card["sources"][0]["files"][0]["url"].removeprefix(f"{world.server.origin}/")
    with loopback() as store, monkeypatch.context() as patch:
        patch.setenv("HF_TOKEN", TOKEN + "\n")
        patch.setenv("HF_ENDPOINT", world.server.origin)
        stored = store.serve("blob", world.server.content(name), Reply(cut_after=500))
        moved = world.server.serve("moved", b"", then=Reply(302, {"Location": stored + "?key=k"}))
        world.server.fail(name, then=Reply(302, {"Location": moved}))
        outcome = cli("download", "yahoo", "--keep-raw")
    assert outcome.code == 0
    assert tokens(world.server) == [f"Bearer {TOKEN}", None] * 2
    assert tokens(store) == [None, None] and store.requests[1].headers["Range"] == "bytes=500-"
    written = [path.read_bytes() for path in world.data_dir.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in text for text in written)
    assert TOKEN not in outcome.out + outcome.err


def test_a_card_cannot_send_the_token_to_another_host(cli, world, monkeypatch):
    publish(world.server, world.data_dir, "yahoo")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert cli("download", "yahoo").code == 0
    assert tokens(world.server) == [None]


def test_a_refused_or_garbled_token_says_what_to_do(cli, world, monkeypatch):
    url = world.server.serve("toy.csv", TEXT, then=Reply(status=403))
    world.toy_card(url, source={"gated": True, "page": "the-page"})
    monkeypatch.setenv("HF_ENDPOINT", world.server.origin)
    world.assert_failed(cli("download", "toy"), "Accept them at the-page", "HF_TOKEN", "--from")
    assert not world.server.requests
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    world.assert_failed(cli("download", "toy"), "HTTP 403", "Accept them at the-page")
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\n{TOKEN}")
    outcome = cli("download", "toy")
    world.assert_failed(outcome, "Set it again", code=2)
    assert TOKEN not in outcome.err


def test_secrets_in_a_url_are_used_but_not_kept(cli, world):
    url = serve_toy(world, Reply(status=500))
    outcome = cli("download", "toy", "--from", url.replace("//", "//me:hunter2@") + "?key=hunter2")
    assert outcome.code == 0 and all(tokens(world.server))
    assert "hunter2" not in outcome.err + world.manifest("toy").model_dump_json()
    assert world.manifest("toy").download.files[0].location == url
