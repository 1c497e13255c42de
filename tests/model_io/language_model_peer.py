"""A language model as a user of transformers runs it, and assertions that a model folder is the same model."""

import itertools
import json

import ctranslate2
import pytest
import torch
import transformers

import raynmt
from raynmt.model_io.model_folder import ModelFolder
from raynmt.storage.text import normalize
from raynmt.translation.search.beam import beam_search
from raynmt.translation.search.ensemble import Ensemble
from tests.model_io.families import ENGLISH, FRENCH, UNTIDY, text

CHAT_MESSAGE = "Translate the following text from English into French. Reply with the translation alone.\n{}"
BARE_TEXT = "English: {}\nFrench:"
EDGES = ["42", '"Quoted."', "(a) 50% ...", "'s x:", "{source} \\n {target_language}", "/usr/", "— ¿Qué?"]
SOURCES = [normalize(line) for line in text(ENGLISH, 4, seed=1) + EDGES + UNTIDY]
TARGETS = [normalize(line) for line in text(FRENCH, 4, seed=1) + UNTIDY + EDGES]


class LanguageModelPeer:
    """`chat` chooses between raynmt's default turn of a chat and the bare prompt. `model` replaces the folder's."""

    def __init__(self, folder, chat, model=None):
        self.tokenizer, self.chat = transformers.AutoTokenizer.from_pretrained(folder), chat
        self.model = model or transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager"
        )

    def prompt(self, source):
        if not self.chat:
            return BARE_TEXT.format(source)
        messages = [{"role": "user", "content": CHAT_MESSAGE.format(source)}]
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)

    def ids(self, source, target=""):
        """The ids of the prompt and the translation, tokenized as one text."""
        whole = self.prompt(source) + (target if self.chat or not target else f" {target}")
        return self.tokenizer(whole, add_special_tokens=not self.chat)["input_ids"]

    @torch.no_grad()
    def token_scores(self, source, target, eos):
        ids, first = torch.tensor([*self.ids(source, target), eos]), len(self.ids(source))
        scores = self.model(input_ids=ids[None]).logits[0, first - 1 : -1].log_softmax(-1)
        return scores.gather(1, ids[first:, None])[:, 0]

    def greedy(self, sources, **settings):
        """The ids of each answer, with its end token if it has one."""
        prompts = [self.ids(source) for source in sources]
        inputs = self.tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt")
        rows = self.model.generate(**inputs, num_beams=1, do_sample=False, **settings)
        return rows[:, inputs["input_ids"].shape[1] :].tolist()


def greedy_in_ctranslate2(folder, sources, **settings):
    """The ids of each answer, from an export's files alone."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    about, arguments = (json.loads((folder / name).read_text()) for name in ("prompt.json", "generation.json"))
    texts = [about["prompt"].replace("{source}", source) for source in sources]
    prompts = [tokenizer.tokenize(text, add_special_tokens=about["add_special_tokens"]) for text in texts]
    generator = ctranslate2.Generator(str(folder), compute_type="float32", intra_threads=1)
    results = generator.generate_batch(prompts, **arguments | {"beam_size": 1} | settings)
    return [result.sequences_ids[0] for result in results]


@torch.no_grad()
def greedy_in_raynmt(folder, sources, limit):
    ensemble, vocabularies = Ensemble([folder.load(torch.device("cpu"), torch.float32)]), folder.vocabularies
    batch, limits = [vocabularies.source.encode(sources)], [limit] * len(sources)
    return [
        found[0].tokens for found in beam_search(ensemble, batch, 1, 1.0, vocabularies.target.suppressed_ids, limits)
    ]


def up_to_the_end(rows, tokens):
    ends = {tokens.eos, *tokens.other_ends}
    return [list(itertools.takewhile(lambda token: token not in ends, row)) for row in rows]


def assert_same_ids(model, peer, sources=SOURCES, targets=TARGETS):
    folder = ModelFolder.open(model)
    tokens, vocabularies = folder.spec.tokens, folder.vocabularies
    prompts = vocabularies.source.encode(sources)
    prompts = prompts.surround(tokens.source_prefix, [*tokens.source_suffix, tokens.decoder_start]).tolist()
    assert prompts == [peer.ids(source) for source in sources]
    ours = [
        prompt + answer for prompt, answer in zip(prompts, vocabularies.target.encode(targets).tolist(), strict=True)
    ]
    assert ours == [peer.ids(*pair) for pair in zip(sources, targets, strict=True)]


def assert_same_scores(model, peer, sources=SOURCES[2::3], targets=TARGETS[2::3]):
    eos = ModelFolder.open(model).spec.tokens.eos
    theirs = [float(peer.token_scores(*pair, eos).double().sum()) for pair in zip(sources, targets, strict=True)]
    assert raynmt.load(model, device="cpu").score(sources, targets) == pytest.approx(theirs, abs=1e-4)
