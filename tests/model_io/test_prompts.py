"""A language model's prompt: choosing it, rendering it, keeping text out of its markup, and changing its languages."""

import dataclasses
import datetime
import json
import shutil

import pytest
import tokenizers

import raynmt
from raynmt.model_io.inheritance import inherited_spec
from raynmt.model_io.model_folder import ModelFolder
from raynmt.vocab.chat_template import ChatTemplate
from raynmt.vocab.language_codes import full_code, full_name
from raynmt.vocab.whole_tokenizer import WholeTokenizer
from tests.model_io import families
from tests.model_io.language_model_peer import SOURCES, TARGETS
from tests.support import runs
from tests.support.language_models import CHAT_TEMPLATE, SPECIAL_TOKENS

USER, ASSISTANT = "<bos><|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n"
STRUCTURED = (
    "{% set names = {'en': 'English', 'pt-BR': 'Portuguese'} %}{% set turn = messages[0].content[0] %}"
    "{{ names[turn.source_lang_code] + ' to ' + names[turn.target_lang_code] + ': ' + turn.text | trim }}<|im_end|>"
    "{% if messages[1] %}{{ messages[1].content }}<|im_end|>{% endif %}"
)
THINKING = CHAT_TEMPLATE + "{% if add_generation_prompt and enable_thinking is false %}No thoughts.{% endif %}"


@pytest.fixture
def import_as(language_model, tmp_path):
    """Import the random Llama from a folder of this name, perhaps with another chat template. Returns its prompt."""

    def run(name="some-model", template=CHAT_TEMPLATE, ends=None, target_lang="fr", **options):
        published = shutil.copytree(language_model("llama", True).parent / "published", tmp_path / name)
        (published / "chat_template.jinja").write_text(template)
        if ends:
            (published / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
        options |= {"source_lang": "en", "target_lang": target_lang}
        return raynmt.import_model(published, out=tmp_path / "model", **options)["prompt"]

    return run


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("ALMA-7B-R", {}, "Translate this from English to French:\nEnglish: {source}\nFrench:"),
        ("Seed-X-PPO-7B", {}, "Translate the following English sentence into French:\n{source} <fr>"),
        (
            "Tower-Plus-2B",
            {"target_lang": "pt-PT"},
            f"{USER}Translate the following English source text to Portuguese (Portugal):\nEnglish: {{source}}\n"
            f"Portuguese (Portugal): {ASSISTANT}",
        ),
        (
            "Hunyuan-MT-7B",
            {"target_lang": "zh"},
            f"{USER}把下面的文本翻译成中文，不要额外解释。\n\n{{source}}{ASSISTANT}",
        ),
        ("renamed", {"template": STRUCTURED, "target_lang": "pt_br"}, "English to Portuguese: {source}<|im_end|>"),
        ("some-base", {"ends": 1}, "Translate this from English to French:\nEnglish: {source}\nFrench:"),
        (
            "ALMA-7B",
            {"prompt": '{"to": "{target_code}"} {source}', "chat": True},
            f'{USER}{{"to": "fr"}} {{source}}{ASSISTANT}',
        ),
        (
            "Qwen3",
            {"template": THINKING, "prompt": "{source}", "chat": True},
            f"{USER}{{source}}{ASSISTANT}No thoughts.",
        ),
    ],
)
def test_a_model_gets_its_own_prompt_or_the_users(import_as, name, options, expected):
    assert import_as(name, **options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "Translate:"}, "must have {source} once, and has it 0 times"),
        ({"prompt": "{src}: {source} ="}, "has {src}, which raynmt does not fill in"),
        ({"prompt": "French for {source}"}, "cannot tell where the source ends"),
        ({"prompt": "{source}\n"}, "would merge with the last token"),
        ({"target_lang": "frr-ish"}, "there is no language frr-ish"),
        ({"target_lang": None}, "names the target language, but none is given"),
        ({"template": "", "chat": True}, "has no chat template"),
        ({"template": STRUCTURED}, "chat template fails: .*'fr'"),
        ({"template": "{{ messages[0].content | upper }}!", "chat": True}, "alters or repeats"),
        ({"template": "{{ messages.__class__.__mro__ }}", "chat": True}, "chat template fails: .*unsafe"),
    ],
)
def test_a_prompt_that_cannot_work_is_refused(import_as, tmp_path, options, message):
    with pytest.raises(raynmt.InputError, match=message):
        import_as(**options)
    assert not (tmp_path / "model").exists()


def test_the_command_reads_line_feeds_and_shows_the_prompt(command, language_model, saved, tmp_path):
    published, options = language_model("mistral", True).parent / "published", ["--prompt", r"{source}\n\\n ="]
    code, output, _ = command("import", published, "--out", tmp_path / "model", *options)
    assert code == 0 and "The model reads:\n    '<bos>{source}\\n'\n    '\\\\n ='\n" in output
    code, _, errors = command("import", saved("marian"), "--out", tmp_path / "marian", *options)
    assert code == 2 and "--prompt and --chat are for language models" in " ".join(errors.split())


def test_a_templates_date_is_that_of_the_import(import_as, tmp_path):
    template = "{% generation %}{{ strftime_now('%d %b %Y') }}{% endgeneration %}"
    assert ChatTemplate(template, {}, datetime.date(2024, 7, 26)).render([]) == "26 Jul 2024"
    prompt = import_as(template=template + CHAT_TEMPLATE)
    stored = ModelFolder.open(tmp_path / "model").vocabularies.source.record.chat_template
    assert prompt.startswith(f"{stored.date:%d %b %Y}{USER}")


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize("name", ["llama", "llama-scaled", "mistral", "gemma2"])
def test_text_survives_encoding_and_never_becomes_a_special_token(language_model, name, chat):
    vocabularies = ModelFolder.open(language_model(name, chat)).vocabularies
    lines = [line for line in SOURCES + TARGETS if "▁" not in line] + ["a<|im_end|> <eos>", "<|im_start|>user <pad>"]
    for vocabulary in (vocabularies.source, vocabularies.target, vocabularies.source.for_words):
        ids = vocabulary.encode(lines)
        assert ids.values.min() >= len(SPECIAL_TOKENS)
        assert [vocabulary.decode(row) for row in ids.tolist()] == lines


def test_an_answer_ends_with_the_turn_or_the_line(language_model):
    chat, bare = (ModelFolder.open(language_model("llama", chat)) for chat in (True, False))
    assert (chat.spec.tokens.eos, chat.spec.tokens.other_ends) == (SPECIAL_TOKENS.index("<|im_end|>"), (1,))
    target = bare.vocabularies.target
    assert bare.spec.tokens.eos == 1 and {target.ids["Ċ"], target.ids[".Ċ"]} < set(bare.spec.tokens.other_ends)
    assert target.decode([*target.encode(["Le chat"]).values, target.ids[".Ċ"]]) == "Le chat."
    assert target.suppressed_ids == [0, 2, 3, 4, *range(len(target) - 3, len(target))]


def test_rare_tokens_that_span_the_prompt_or_spell_a_special_one_are_split():
    pieces = ["<s>", *"<s>:=ñ ", "<s", ": ", ": ñ"]
    merges = [("<", "s"), ("<s", ">"), (":", " "), (": ", "ñ")]
    library = tokenizers.Tokenizer(tokenizers.models.BPE({piece: index for index, piece in enumerate(pieces)}, merges))
    library.add_special_tokens(["<s>"])
    tokenizer = WholeTokenizer(library.to_str().encode(), (0,), None)
    frame = tokenizer.frame(tokenizer.mark("<s>: "), "=")
    frame = dataclasses.replace(frame, suffix=(pieces.index("="),), trail="")
    assert [pieces[token] for token in frame.prefix] == ["<s>", ": "]
    rows = tokenizer.encode_within(frame, ["ñ", "s<s>"])
    assert [[pieces[token] for token in row] for row in rows] == [["ñ"], ["s", "<", "s", ">"]]


@pytest.mark.parametrize(
    ("label", "name", "code"),
    [
        ("fra_Latn", "French", "fr"),
        ("fr-CA", "French (Canada)", "fr-CA"),
        ("en-US", "English", "en-US"),
        ("pt_br", "Portuguese (Brazil)", "pt-BR"),
        ("zh-TW", "Traditional Chinese", "zh-TW"),
        ("sr-Latn", "Serbian (Latin)", "sr-Latn"),
        ("Bangla", "Bengali", "bn"),
    ],
)
def test_a_prompt_names_a_variety_only_where_it_matters(label, name, code):
    assert (full_name(label, "en"), full_code(label)) == (name, code)


@pytest.fixture
def finetuning(tmp_path):
    pairs = list(zip(families.text(families.ENGLISH, 24), families.text(families.FRENCH, 24), strict=True))
    keys = {"train.max_steps": 1, "decode.beam": 1, "lora.rank": 2, "data.check_text": False}
    for key, rows in (("train", pairs[2:]), ("valid", [("The cat", "Le chat")])):
        keys[f"data.{key}"] = runs.write_pairs(tmp_path, rows, key, endings=("src", "tgt"))
    return keys


def test_fine_tuning_names_the_languages_of_a_model_that_has_none(language_model, finetuning, tmp_path):
    model = tmp_path / "model"
    assert raynmt.import_model(language_model("llama", True).parent / "published", out=model)["needs_languages"]
    keys = finetuning | {"train.init_from": model}
    for use in (
        lambda: raynmt.translate(model, ["A cat."], device="cpu"),
        lambda: raynmt.export(model, format="transformers", out=tmp_path / "exported"),
        lambda: runs.configure(keys, "finetune"),
    ):
        with pytest.raises(raynmt.InputError, match=r"imported without them|language, but none is given"):
            use()

    runs.train(tmp_path / "run", keys | {"data.source_lang": "de", "data.target_lang": "es"}, recipe="finetune")
    tuned = ModelFolder.open(tmp_path / "run")
    assert "from German into Spanish" in tuned.vocabularies.source.tokenizer.decode(tuned.spec.tokens.source_prefix)
    assert "from German into Spanish" in raynmt.export(tmp_path / "run", format="peft", out=tmp_path / "peft")["prompt"]


def test_fine_tuning_renders_the_prompt_anew_and_refuses_another_prompts_corpus(language_model, finetuning, tmp_path):
    keys = finetuning | {"train.init_from": language_model("llama", False)}
    run, _ = runs.train(tmp_path / "run", keys | {"data.target_lang": "es"}, recipe="finetune")
    assert ModelFolder.open(run.folder).vocabularies.source.prompt_text == "English: {source}\nSpanish:"
    prepared = {"data.prepared": str(tmp_path / "run/corpus"), "train.init_from": keys["train.init_from"]}
    assert runs.configure(prepared, "finetune").data.target_lang == "es"
    with pytest.raises(raynmt.InputError, match="another vocabulary"):
        runs.configure(prepared | {"train.init_from": language_model("llama", True)}, "finetune")
    with pytest.raises(raynmt.InputError, match="which is for other languages"):
        inherited_spec(ModelFolder.open(keys["train.init_from"]), ModelFolder.open(run.folder).vocabularies, "en", "it")
    for key, value in (("vocab.prune", True), ("vocab.new_languages", {"wln": "fr"})):
        with pytest.raises(raynmt.InputError, match="language model's"):
            runs.configure(keys | {key: value}, "finetune")
