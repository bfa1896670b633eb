"""Speech to text beside transformers' own answers. Piper speaks the recordings."""

import base64
import io
import json
import socket
import struct
import wave
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import requests
import torch
import transformers
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

from kit.command import finish, serving, start
from kit.waiting import until

WHISPER, CTC = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATE = 16_000
SENTENCES = [
    "The little moon goes around the planet three times a day.",
    "Nobody had seen it before the summer, when a camera flew past.",
    "Please bring me a glass of water.",
    "The rings are dark and thin, and most of them are made of dust.",
]


def encode(samples, container="wav", codec="pcm_s16le", rate=RATE, layout="mono", **options):
    file = io.BytesIO()
    with av.open(file, "w", container, options=options) as output:
        stream = output.add_stream(codec, rate, {"strict": "experimental"}, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def exact(samples):
    return encode(samples, codec="pcm_f32le")


def blank_wav(channels, rate, samples):
    file = io.BytesIO()
    with wave.open(file, "wb") as output:
        output.setparams((channels, 2, rate, 0, "NONE", ""))
        output.writeframes(bytes(2 * channels * samples))
    return file.getvalue()


def silence(secs):
    return np.zeros(int(secs * RATE), np.float32)


@pytest.fixture(scope="module")
def clips():
    paths = [hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json")]
    voice = PiperVoice.load(*paths)
    spoken = []
    for sentence in SENTENCES:
        (chunk,) = voice.synthesize(sentence, SynthesisConfig(noise_scale=0, noise_w_scale=0))
        frame = av.AudioFrame.from_ndarray(chunk.audio_float_array[None], "flt", "mono")
        frame.sample_rate = chunk.sample_rate
        spoken.append(av.AudioResampler(rate=RATE).resample(frame)[0].to_ndarray()[0].copy())
    return spoken


@pytest.fixture(scope="module")
def talk(clips):
    """Over 30 seconds. Its second half is quiet, so a window scaled by itself would give other features."""
    order = [0, 1, 2, 3, 1, 0, 3, 2, 0]
    parts = [np.append(clips[at] * (1 if n < 5 else 0.05), silence(1.2)) for n, at in enumerate(order)]
    return np.concatenate(parts)


class Client:
    def __init__(self, server, source):
        self.server = server
        self.name = source.split("/")[1]
        self.path = f"/v2/models/{self.name}/generate"

    def body(self, audio, **fields):
        return {"audio": base64.b64encode(audio).decode() if isinstance(audio, bytes) else audio, **fields}

    def post(self, audio, **fields):
        return requests.post(self.server.url + self.path, json=self.body(audio, **fields), timeout=200)

    def ask(self, audio, **fields):
        response = self.post(audio, **fields)
        assert response.ok, response.text
        return {**response.json(), "segments": json.loads(response.json()["segments"])}

    def refusal(self, audio, **fields):
        response = self.post(audio, **fields)
        assert response.status_code == 400, response.text
        return response.json()["error"]

    def stats(self):
        url = f"{self.server.url}/v2/models/{self.name}-transformers/stats"
        return requests.get(url, timeout=10).json()["model_stats"][0]


def client_of(source, tmp_path_factory):
    with serving(f"hf:{source}", tmp_path_factory.mktemp("speech")) as server:
        yield Client(server.wait(timeout=280), source)


def words(text):
    return "".join(each for each in text.lower() if each.isalpha() or each == " ").split()


class TestWhisper:
    @pytest.fixture(scope="class")
    @staticmethod
    def client(tmp_path_factory):
        yield from client_of(WHISPER, tmp_path_factory)

    @pytest.fixture(scope="class")
    @staticmethod
    def reference():
        processor = transformers.AutoProcessor.from_pretrained(WHISPER)
        model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER)

        def answer(samples, prompt=None, timestamps=False, **options):
            is_long = len(samples) > 30 * RATE
            whole = {"truncation": False, "padding": "longest"} if is_long else {}
            features = processor(samples, sampling_rate=RATE, return_tensors="pt", **whole).input_features
            if prompt:
                options["prompt_ids"] = processor.get_prompt_ids(prompt, return_tensors="pt")
            output = model.generate(
                features, return_timestamps=timestamps or is_long, return_segments=True, **options
            )
            secs = len(samples) / RATE
            segments = [
                {
                    **{edge: round(min(float(each[edge]), secs), 2) for edge in ("start", "end")},
                    "text": processor.decode(each["tokens"], skip_special_tokens=True),
                }
                for each in output["segments"][0]
            ]
            return processor.decode(output["sequences"][0], skip_special_tokens=True).strip(), segments

        return answer

    def test_neighbours_with_other_settings_each_get_the_librarys_answer(
        self, client, reference, clips, talk
    ):
        cases = [
            (talk, {}),
            (clips[0], {}),
            (np.concatenate([clips[1], silence(1), clips[2]]), {"timestamps": True}),
            (clips[2], {"language": "german", "task": "translate"}),
            (clips[3], {"prompt": "all in lower case, with no full stop", "language": "en"}),
            (silence(2), {}),
            (clips[0][8000:8003], {}),
        ]
        with ThreadPoolExecutor(len(cases) + 1) as pool:
            bad = pool.submit(client.refusal, b"\0not audio" * 100)
            answers = list(pool.map(lambda case: client.ask(exact(case[0]), **case[1]), cases))
        assert "not a sound file" in bad.result()
        for (samples, options), answer in zip(cases, answers, strict=True):
            assert (answer["text"], answer["segments"]) == reference(samples, **options)
            assert answer["duration"] == pytest.approx(len(samples) / RATE)
        assert [answer["detected_language"] for answer in answers[:4]] == ["en", "en", "en", "de"]
        assert "goes around the planet" in answers[1]["text"]
        assert answers[0]["segments"][-1]["end"] > 35

    def test_every_format_gives_the_words(self, client, clips):
        forms = [
            ("wav", "pcm_s24le", 96_000, "5.1"),
            ("wav", "pcm_mulaw", 8_000, "mono"),
            ("flac", "flac", 44_100, "stereo"),
            ("mp3", "libmp3lame", 22_050, "stereo"),
            ("ogg", "vorbis", 44_100, "stereo"),
            ("ogg", "libopus", 48_000, "mono"),
            ("ipod", "aac", 44_100, "stereo"),
        ]
        files = [encode(clips[2], *form) for form in forms]
        files.append(encode(clips[2], "webm", "libopus", 48_000, live="1"))
        with av.open(io.BytesIO(files[-1])) as as_a_browser_records:
            assert as_a_browser_records.duration is None
        with ThreadPoolExecutor(len(files)) as pool:
            for answer in pool.map(client.ask, files):
                assert words(answer["text"]) == words(SENTENCES[2])
                assert answer["duration"] == pytest.approx(len(clips[2]) / RATE, abs=0.1)

    def test_a_file_that_is_cut_off_gives_what_it_has(self, client, clips):
        file = encode(np.concatenate([clips[2], silence(4), clips[0]]), "mp3", "libmp3lame")
        assert words(client.ask(file[: len(file) // 2])["text"]) == words(SENTENCES[2])

    def test_bad_input_is_named(self, client, clips):
        file = exact(clips[2])
        assert "not a sound file" in client.refusal(file[:20])
        assert "holds no sound" in client.refusal(file[: file.index(b"data") + 8])
        assert "fetches none" in client.refusal(f"{client.server.url}/a.wav")
        assert "no language 'elvish'" in client.refusal(file, language="elvish")
        assert "'transcribe' or 'translate'" in client.refusal(file, task="sing")
        assert "from 0 to 2" in client.refusal(file, temperature=-1)
        assert "<|endoftext|>" in client.refusal(file, prompt="a <|endoftext|>")

    def test_a_playlist_opens_nothing(self, client, clips, tmp_path):
        (tmp_path / "a.wav").write_bytes(exact(clips[2]))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            for target in (tmp_path / "a.wav", f"http://127.0.0.1:{listener.getsockname()[1]}/a.wav"):
                for playlist in (
                    f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{target}\n#EXT-X-ENDLIST\n",
                    f"ffconcat version 1.0\nfile '{target}'\n",
                ):
                    assert "not a sound file" in client.refusal(playlist.encode())
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()

    def test_a_short_recording_passes_a_long_one_whose_client_can_leave(self, client, clips, talk):
        before = client.stats()
        body = json.dumps(client.body(encode(np.tile(talk, 40), codec="pcm_u8", rate=8000))).encode()
        host, port = client.server.http.split(":")
        with socket.create_connection((host, int(port))) as long:
            head = f"POST {client.path} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
            long.sendall(head.encode() + body)
            until(lambda: client.stats()["batch_stats"] != before["batch_stats"], what="its start")
            assert words(client.ask(exact(clips[2]))["text"]) == words(SENTENCES[2])
            long.setblocking(False)
            with pytest.raises(BlockingIOError):
                long.recv(1)
        # A stop waits for the work in hand, and half an hour of sound would outlast this.
        assert client.server.stop(timeout=15) == 0


class TestCtc:
    @pytest.fixture(scope="class")
    @staticmethod
    def client(tmp_path_factory):
        """Pulled, with its limit edited."""
        scratch = tmp_path_factory.mktemp("speech")
        finish(start("pull", f"hf:{CTC}", scratch / "models"), timeout=280)
        (config,) = scratch.glob("models/*-transformers/config.pbtxt")
        config.write_text(config.read_text().replace('"3600"', '"60"'))
        with serving(scratch / "models", scratch) as server:
            yield Client(server.wait(timeout=280), CTC)

    def test_clips_of_other_lengths_each_get_the_librarys_answer(self, client, clips, talk):
        pipeline = transformers.pipeline("automatic-speech-recognition", CTC, device="cpu")
        cases = [talk, *clips, silence(1)]
        with ThreadPoolExecutor(len(cases)) as pool:
            answers = list(pool.map(client.ask, map(exact, cases)))
        for samples, answer in zip(cases, answers, strict=True):
            options = {"chunk_length_s": 30} if samples is talk else {}
            with torch.inference_mode():
                assert answer["text"] == pipeline(samples, **options)["text"]
            assert " ".join(each["text"] for each in answer["segments"]) == answer["text"]
        assert words(answers[3]["text"]) == words(SENTENCES[2])
        assert len(answers[0]["segments"]) >= 9
        assert answers[0]["segments"][-1]["end"] == pytest.approx(len(talk) / RATE - 1.2, abs=0.5)

    def test_odd_input(self, client, clips):
        assert client.ask(exact(clips[0][:3]))["text"] == ""
        assert client.ask(exact(np.full(RATE, np.nan, np.float32)))["text"] == ""
        assert "cannot translate" in client.refusal(exact(clips[2]), task="translate")
        assert client.ask(blank_wav(channels=1, rate=48_000, samples=1))["text"] == ""
        assert "samples a second" in client.refusal(blank_wav(channels=1, rate=1, samples=10))
        assert "channels" in client.refusal(blank_wav(channels=200, rate=8000, samples=100))

    def test_the_limit_holds_whatever_the_header_says(self, client):
        claims_more = bytearray(encode(silence(1), "flac", "flac"))
        claims_more[22:26] = struct.pack(">I", 61 * RATE)
        claims_less = bytearray(encode(silence(61), "flac", "flac"))
        claims_less[22:26] = struct.pack(">I", RATE)
        says_nothing = encode(silence(61), "webm", "libopus", live="1")
        for file in (claims_more, claims_less, says_nothing):
            assert "limit of 60 seconds" in client.refusal(bytes(file))


def test_another_kind_of_speech_model_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"architectures": ["MoonshineForConditionalGeneration"]}')
    (tmp_path / "model.safetensors").touch()
    output = finish(start("pull", tmp_path, tmp_path / "models", "--task=transcription"), status=1)
    assert "Whisper and CTC models" in output
