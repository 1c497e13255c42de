"""Models of OPUS-MT's and NLLB-600M's shape with random weights, saved as transformers saves them."""

import io
import json
from pathlib import Path

import sentencepiece
import torch
import transformers
from transformers.tokenization_utils_base import generate_merges

MARIAN_ROWS, NLLB_ROWS = 59_514, 256_206


def _learn_pieces(files: list[str], model_type: str) -> tuple[bytes, list[str]]:
    """A SentencePiece model of the text, and its pieces without the special ones."""
    stored = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        input=files, model_writer=stored, model_type=model_type, vocab_size=4000, character_coverage=1, minloglevel=2
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=stored.getvalue())
    return stored.getvalue(), model.id_to_piece(list(range(3, len(model))))


def _numbered(first: list[str], last: list[str], rows: int) -> dict[str, int]:
    """A table of this size, filled up in the middle with pieces that no text has."""
    fillers = [f"filler{index}" for index in range(rows - len(first) - len(last))]
    return {piece: index for index, piece in enumerate([*first, *fillers, *last])}


def _sizes(layers: int, width: int) -> dict[str, int]:
    each_stack = {"layers": layers, "attention_heads": width // 64, "ffn_dim": 4 * width}
    stacks = {f"{stack}_{key}": value for stack in ("encoder", "decoder") for key, value in each_stack.items()}
    return stacks | {"d_model": width, "scale_embedding": True}


def save_marian(folder: Path, files: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    stored, pieces = _learn_pieces(files, "unigram")
    paths = [folder / name for name in ("source.spm", "target.spm", "vocab.json")]
    table = json.dumps(_numbered(["</s>", "<unk>", *pieces], ["<pad>"], MARIAN_ROWS)).encode()
    for path, content in zip(paths, (stored, stored, table), strict=True):
        path.write_bytes(content)
    transformers.MarianTokenizer(*map(str, paths), source_lang="en", target_lang="fr").save_pretrained(folder)
    pad = {"pad_token_id": MARIAN_ROWS - 1, "decoder_start_token_id": MARIAN_ROWS - 1}
    config = transformers.MarianConfig(vocab_size=MARIAN_ROWS, activation_function="swish", **_sizes(6, 512), **pad)
    torch.manual_seed(0)
    transformers.MarianMTModel(config).save_pretrained(folder)


def save_nllb(folder: Path, files: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    stored, pieces = _learn_pieces(files, "bpe")
    (folder / "sentencepiece.bpe.model").write_bytes(stored)
    learnt, codes = ["<s>", "<pad>", "</s>", "<unk>", *pieces], ["eng_Latn", "fra_Latn"]
    merges = generate_merges({piece: index for index, piece in enumerate(learnt)})
    vocab = _numbered(learnt, [*codes, "<mask>"], NLLB_ROWS - 2)  # The real one has two spare rows too.
    transformers.NllbTokenizer(vocab, merges, extra_special_tokens=codes).save_pretrained(folder)
    config = transformers.M2M100Config(vocab_size=NLLB_ROWS, **_sizes(12, 1024))
    torch.manual_seed(0)
    transformers.M2M100ForConditionalGeneration(config).save_pretrained(folder, max_shard_size="1GB")
