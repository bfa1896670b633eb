"""Text generation on OpenAI's routes, beside transformers' `generate`."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import requests
import tokenizers
import torch
import transformers

from kit.command import finish, serving, start
from kit.server import CHECKOUT

T5, GPT2, SMOL = "google/flan-t5-small", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    ("Translate to German: The house is wonderful, and the garden is large.", 20),
    ("What is the capital of France?", 9),
    ("Summarize: " + "The rings of Neptune are dark and thin, and made of dust. " * 22, 6),
    ("Write a story about a dog.", 24),
    ("海王星 🌑", 1),
    ("", 5),
]
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
ENDLESS = {"max_tokens": 900, "extra_body": {"ignore_eos": True}}


class Library:
    def __init__(self, source):
        self.has_encoder = transformers.AutoConfig.from_pretrained(source).is_encoder_decoder
        auto = transformers.AutoModelForSeq2SeqLM if self.has_encoder else transformers.AutoModelForCausalLM
        self.model = auto.from_pretrained(source, dtype="float32")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(source)

    def answer(self, prompt, max_tokens, **options):
        """The text, the finish reason, and the tokens of the prompt and of the answer."""
        ids = self.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
        ids = torch.tensor([ids or [self.tokenizer.bos_token_id]])
        options.update(attention_mask=torch.ones_like(ids), do_sample=False, forced_eos_token_id=None)
        (output,) = self.model.generate(ids, max_new_tokens=max_tokens, **options)
        new = output[1 if self.has_encoder else ids.shape[1] :]
        text = self.tokenizer.decode(new, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        reason = "stop" if new[-1] == self.model.generation_config.eos_token_id else "length"
        return text.rstrip("\ufffd"), reason, ids.shape[1], len(new)


class Client:
    def __init__(self, server, model):
        self.server, self.model = server, model
        self.openai = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)

    def create(self, prompt, **fields):
        return self.openai.completions.create(model=self.model, prompt=prompt, **fields)

    def answer(self, prompt, max_tokens, **fields):
        whole = self.create(prompt, max_tokens=max_tokens, **fields)
        (choice,), usage = whole.choices, whole.usage
        return choice.text, choice.finish_reason, usage.prompt_tokens, usage.completion_tokens

    def streamed(self, prompt, max_tokens, **fields):
        options = {"stream": True, "stream_options": {"include_usage": True}}
        *chunks, last = self.create(prompt, max_tokens=max_tokens, **options, **fields)
        text = "".join(chunk.choices[0].text for chunk in chunks)
        return (
            text,
            chunks[-1].choices[0].finish_reason,
            last.usage.prompt_tokens,
            last.usage.completion_tokens,
        )

    def chat(self, messages, **fields):
        return self.openai.chat.completions.create(model=self.model, messages=messages, **fields)

    def generate(self, **body):
        return requests.post(f"{self.server.url}/v2/models/{self.model}/generate", json=body, timeout=60)

    def successes(self):
        stats = requests.get(f"{self.server.url}/v2/models/{self.model}/stats", timeout=10).json()
        return stats["model_stats"][0]["inference_stats"]["success"]["count"]

    def assert_agrees(self, library, cases):
        """Alone, and then as requests that join and leave one another's batches."""
        expected = [library.answer(*case) for case in cases]
        assert self.answer(*cases[0]) == expected[0]
        with ThreadPoolExecutor(5) as pool:
            asked = [pool.submit(ask, *case) for ask in (self.answer, self.streamed) for case in cases]
        assert [each.result() for each in asked] == expected * 2


def edit(config, **parameters):
    lines = [
        line for line in config.read_text().splitlines() if not any(f'"{k}"' in line for k in parameters)
    ]
    lines += [f'parameters {{ key: "{k}" value {{ string_value: "{v}" }} }}' for k, v in parameters.items()]
    config.write_text("\n".join(lines))


class TestEncoderDecoder:
    @pytest.fixture(scope="class")
    @staticmethod
    def client(tmp_path_factory):
        with serving(f"hf:{T5}", tmp_path_factory.mktemp("t5")) as server:
            yield Client(server.wait(timeout=280), "flan-t5-small")

    def test_completions_and_chats_are_the_librarys(self, client):
        library = Library(T5)
        client.assert_agrees(library, PROMPTS)
        messages = [
            {"role": "system", "content": "Translate to German."},
            {"role": "user", "content": "Hello!"},
        ]
        expected, *_ = library.answer("Translate to German.\n\nHello!", 500)
        assert client.chat(messages).choices[0].message.content == expected
        chunks = client.chat(messages, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
        assert "GGUF" not in client.server.log()

    def test_a_prompt_that_cannot_fit_is_refused(self, client):
        assert client.answer("moon " * 511, 1)[2] == 512
        for count in (512, 500_000):
            with pytest.raises(openai.BadRequestError, match="context length is 512 tokens") as refusal:
                client.create("moon " * count, stream=True)
            assert refusal.value.code == "context_length_exceeded"


class TestDecoder:
    @pytest.fixture(scope="class")
    @staticmethod
    def client(tmp_path_factory):
        """Pulled, and edited to have few slots, so that requests must take turns."""
        scratch = tmp_path_factory.mktemp("gpt2")
        output = finish(start("pull", f"hf:{GPT2}", scratch / "models"), timeout=280)
        assert "a GGUF conversion is faster" in output
        edit(scratch / "models/distilgpt2/config.pbtxt", slots=3)
        with serving(scratch / "models", scratch) as server:
            yield Client(server.wait(timeout=280), "distilgpt2")

    @pytest.fixture(scope="class")
    @staticmethod
    def library():
        return Library(GPT2)

    def test_completions_are_the_librarys(self, client, library):
        client.assert_agrees(library, PROMPTS)

    def test_each_request_has_its_own_settings(self, client, library):
        prompt = "The moon is a"
        greedy = library.answer(prompt, 16)
        cases = [
            {"temperature": 1, "seed": 1},
            {"temperature": 1, "seed": 2},
            {"temperature": 2, "top_p": 0},
            {"temperature": 2, "extra_body": {"top_k": 1}},
            {"extra_body": {"repetition_penalty": 1.5}},
            {"logit_bias": {"13": 100}},
        ]
        with ThreadPoolExecutor(len(cases)) as pool:
            answers = list(pool.map(lambda fields: client.answer(prompt, 16, **fields), cases))
        assert answers[0] == client.streamed(prompt, 16, **cases[0])
        assert len({answers[0], answers[1], greedy}) == 3
        assert answers[2] == answers[3] == greedy
        assert answers[4] == library.answer(prompt, 16, repetition_penalty=1.5)
        assert answers[5][0] == "." * 16
        assert client.answer("a a a a a a", 8)[0] == " a" * 8
        assert client.answer("a a a a a a", 8, frequency_penalty=2, presence_penalty=2)[0] != " a" * 8

    def test_a_stop_string_may_span_tokens(self, client, library):
        prompt = "The moon is a"
        text, *_ = library.answer(prompt, 16)
        stop = text[12:22]
        answer = client.answer(prompt, 16, stop=[stop])
        assert answer[:2] == (text[: text.index(stop)], "stop")
        assert answer == client.streamed(prompt, 16, stop=[stop])
        assert (
            client.generate(text_input=prompt, parameters={"stop": stop}).json()["text_output"] == answer[0]
        )

    def test_a_stream_holds_whole_characters(self, client):
        # Each takes two tokens, and the limit falls inside the fourth.
        body = {"text_input": "😀" * 12, "parameters": {"stream": True, "max_tokens": 7}}
        events = requests.post(
            f"{client.server.url}/v2/models/distilgpt2/generate_stream", json=body, timeout=60
        )
        pieces = [json.loads(line[5:])["text_output"] for line in events.content.splitlines() if line]
        assert pieces == ["😀", "😀", "😀", ""]

    def test_an_answer_ends_with_the_context(self, client):
        assert client.answer(" moon" * 1021, 50)[1:] == ("length", 1021, 3)
        with pytest.raises(openai.BadRequestError, match="context length is 1024 tokens"):
            client.create(" moon" * 1024)

    @pytest.mark.parametrize(
        ("settings", "message"),
        [
            ("[", "must be a JSON object"),
            ('{"best_of": 2}', "no setting 'best_of'"),
            ('{"max_tokens": 1.5}', "'max_tokens' must be a whole number"),
            ('{"temperature": NaN}', "'temperature' must be a number"),
            ('{"stop": [1]}', "'stop' takes"),
            ('{"logit_bias": {"50257": 1}}', "ids below 50257"),
        ],
    )
    def test_a_bad_setting_is_named(self, client, settings, message):
        response = client.generate(text_input="a", sampling_parameters=settings)
        assert (response.status_code, message in response.text) == (400, True), response.text

    def test_a_short_request_passes_long_ones_that_fill_every_slot(self, client, library):
        prompts = ["One day", "The moon is a", "In 1989,"]
        before = client.successes()
        streams = [client.create(prompt, stream=True, **ENDLESS) for prompt in prompts]
        assert client.answer(*PROMPTS[1]) == library.answer(*PROMPTS[1])
        assert client.successes() <= before + 1
        # One of them was set aside for a while, and has gone on where it was.
        for prompt, stream in zip(prompts, streams, strict=True):
            expected, *_ = library.answer(prompt, 90)
            text = ""
            while len(text) < len(expected):
                text += next(stream).choices[0].text
            assert text.startswith(expected)
        for stream in streams:
            stream.close()

    def test_a_stop_finishes_what_was_accepted(self, client):
        options = {**ENDLESS, "max_tokens": 30, "stream_options": {"include_usage": True}}
        stream = client.create("One day", stream=True, **options)
        client.server.process.send_signal(signal.SIGTERM)
        assert list(stream)[-1].usage.completion_tokens == 30
        assert client.server.process.wait(15) == 0


def test_a_chat_model_gets_its_own_template(tmp_path):
    library = Library(SMOL)
    chats = [[{"role": "user", "content": text}] for text in ("Name a planet.", "What is 2 + 2? Be brief.")]
    with serving(f"hf:{SMOL}", tmp_path) as server, ThreadPoolExecutor(2) as pool:
        client = Client(server.wait(timeout=280), SMOL)
        answers = list(pool.map(lambda messages: client.chat(messages, max_tokens=14), chats))
    for messages, answer in zip(chats, answers, strict=True):
        ids = library.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        (choice,), usage = answer.choices, answer.usage
        got = choice.message.content, choice.finish_reason, usage.prompt_tokens, usage.completion_tokens
        assert got == library.answer(ids, 14)


class TestMadeUpModel:
    """A local folder. Its tokenizer adds a BOS, and one of its words is so long that a reader falls behind."""

    LONG = "x" * 65_536

    @pytest.fixture(scope="class")
    @classmethod
    def client(cls, tmp_path_factory):
        scratch = tmp_path_factory.mktemp("made-up")
        words = {word: at for at, word in enumerate(["?", "<s>", "</s>", "a", "b", cls.LONG])}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "?"))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
        template = "{{ bos_token }}{{ messages[0].content }}"
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
        ).save_pretrained(scratch / "tiny")
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**{**ATTENTION, "vocab_size": 6}))
        model.generation_config.update(do_sample=True, temperature=100.0)
        model.save_pretrained(scratch / "tiny")
        with serving(scratch / "tiny", scratch) as server:
            yield Client(server.wait(timeout=280), "tiny")

    def test_a_prompt_has_one_bos(self, client):
        assert client.chat([{"role": "user", "content": "a b"}], max_tokens=1).usage.prompt_tokens == 3
        assert client.answer("a b", 1)[2] == 3

    def test_the_model_gives_the_defaults(self, client):
        fields = {"logit_bias": {"3": 100, "4": 100}, "extra_body": {"top_k": 2}}
        assert client.answer("a", 40, **fields) != client.answer("a", 40, **fields)
        assert client.answer("a", 40, temperature=0, **fields) == client.answer(
            "a", 40, temperature=0, **fields
        )

    def test_a_reader_who_stalls_holds_up_nobody_and_loses_nothing(self, client):
        """It asks for more than the 64 MiB that the server would hold for it."""
        stalled = client.create("a", max_tokens=1300, temperature=0, logit_bias={"5": 100}, stream=True)
        assert client.answer("a", 1400, temperature=0, logit_bias={"3": 100})[0] == " a" * 1400
        assert sum(len(chunk.choices[0].text) for chunk in stalled) == 1300 * len(f" {self.LONG}")


def test_a_model_for_images_and_text_is_refused_before_its_weights_are_looked_for(tmp_path):
    config = {"architectures": ["LlavaForConditionalGeneration"], "vision_config": {"image_size": 336}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "for images and text" in finish(start("pull", tmp_path, tmp_path / "models"), status=1)


SMALL = {"vocab_size": 90, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.5}
ATTENTION = {**SMALL, "num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 64}
BART = {"vocab_size": 90, "d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "init_std": 0.5}
# With whether its sequences can join a running batch.
ARCHITECTURES = {
    "mistral": ({**ATTENTION, "sliding_window": 8}, True),
    "gemma2": ({**ATTENTION, "sliding_window": 8, "head_dim": 8}, True),
    "bloom": (SMALL, False),
    "mamba": (SMALL, False),
    "lfm2": ({**ATTENTION, "layer_types": ["conv", "full_attention"]}, False),
    "bart": (BART, True),
    "marian": ({**BART, "pad_token_id": 0, "decoder_start_token_id": 0}, True),
    "m2m_100": (BART, False),
}


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_other_architectures_agree_while_sequences_join_pause_and_run_out_of_cache(kind, monkeypatch):
    for folder in ("python", "pipeline/python"):
        monkeypatch.syspath_prepend(CHECKOUT / folder)
    from token_batch import Network, Sequence
    from token_scheduler import TokenScheduler

    class Greedy(Sequence):
        def take(self, logits):
            self.tokens.append(int(logits.argmax()))
            self.done = len(self.tokens) == len(self.expected)

    torch.manual_seed(0)
    settings, can_join = ARCHITECTURES[kind]
    config = transformers.AutoConfig.for_model(kind, **settings)
    has_encoder = config.is_encoder_decoder
    auto = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    model = auto.from_config(config).eval()
    model.generation_config = transformers.GenerationConfig(decoder_start_token_id=2)
    sequences = []
    for length, count in [(5, 20), (9, 6), (300, 12), (3, 14), (20, 9)]:
        prompt = torch.randint(3, 90, (1, length))
        each = Greedy([2], prompt[0], length) if has_encoder else Greedy(prompt[0].tolist())
        each.expected = model.generate(prompt, max_new_tokens=count)[0].tolist()
        sequences.append(each)
    rows = []
    model.register_forward_hook(lambda _, __, output: rows.append(len(output.logits)))
    scheduler = TokenScheduler(Network(model), slots=4, cache_tokens=335, start_tokens=1024)
    with torch.inference_mode():
        for step in range(80):
            present = sequences[1 if 8 <= step < 11 else 0 : 2 + step // 2]
            scheduler.step([each for each in present if not each.done])
            assert [each.error for each in sequences if each.error] == []
    assert [each.tokens for each in sequences] == [each.expected for each in sequences]
    assert (max(rows) > 2) == can_join
