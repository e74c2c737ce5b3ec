"""From texts to rows of ids: with a class for each row, or with the next token at each place."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedreg.data.checked_open import require_size
from fedreg.data.labels import labelled_dataset
from fedreg.data.text.reading import Corpus
from fedreg.data.text.tokenizers import UNKNOWN, Tokenizer, Vocabulary, padded
from fedreg.errors import InputError
from fedreg.notes import warning
from fedreg.protocol import Dataset, DataSpec, Examples

Encoded = Sequence[Sequence[int]]
USUAL_LENGTH, LONGEST_BY_ITSELF, WHOLE_SHARE = 80, 256, 0.99
_LENGTH = "the length at which texts are cut (set sequence_length)"
_VOCABULARY = "the vocabulary (set tokenizer=bytes, or give the task a tokenizer of its own)"


def dataset_of_texts(corpus: Corpus, own: Tokenizer | None, options: Any) -> Dataset:
    """Encode a corpus with a task's own tokenizer, or else with its training texts' vocabulary.

    `options` is the `TextTask`.
    """
    texts = [split.columns["x"].tolist() for split in corpus.splits]
    unit, length, is_fixed = options.tokenizer, options.sequence_length, options.is_unpooled
    if is_fixed:
        unit = "bytes" if unit == "auto" and corpus.labels != "continuations" else unit
        length = length or (LONGEST_BY_ITSELF if corpus.labels == "classes" else USUAL_LENGTH)
    if corpus.labels == "continuations":
        if own or unit not in ("auto", "characters"):
            raise InputError(f"The y of {corpus.origin} are characters, so the tokens must be too.")
        pairs = (zip(s.columns["x"], s.columns["y"], strict=True) for s in corpus.splits)
        texts = [[x + y[-1] for x, y in split] for split in pairs]
    if unit == "auto":
        unit = "words" if corpus.labels == "classes" else "characters"
    tokenizer = own or Vocabulary.of(unit, texts[0], options.vocab_size).tokenizer()
    encoded = list(map(tokenizer.encode, texts))
    if list(map(len, encoded)) != list(map(len, texts)):
        raise InputError("The tokenizer's encode must give a list of ids for each text.")
    if not any(map(len, encoded[0])):
        raise InputError(f"{corpus.origin} has no text to train on.")
    if isinstance(tokenizer.encode, Vocabulary):
        _note_vocabulary(corpus, tokenizer.encode, encoded[-1])
    if corpus.labels == "classes":
        dataset = _classified(corpus, encoded, tokenizer, length, options)
    else:
        dataset = _continued(corpus, encoded, tokenizer, length or USUAL_LENGTH, is_fixed)
    spec = replace(dataset.spec, vocab_size=tokenizer.vocab_size, pad_id=tokenizer.pad_id)
    pooled = [] if own or unit == "bytes" else [_VOCABULARY]
    pooled += [_LENGTH] if length is None and corpus.labels == "classes" else []
    return replace(dataset, spec=spec, pooled=tuple(pooled))


def _classified(
    corpus: Corpus, encoded: list[Encoded], tokenizer: Tokenizer, length: int | None, options: Any
) -> Dataset:
    notes, lengths = corpus.notes, np.array([len(ids) for split in encoded for ids in split])
    if length is None:  # Every row costs as much as the longest.
        usual = np.quantile(lengths[: len(encoded[0])], WHOLE_SHARE, method="higher")
        length = int(np.clip(usual, 1, LONGEST_BY_ITSELF))
    if cut := int((lengths > length).sum()):
        notes.append(
            f"{cut:,} of {len(lengths):,} texts are cut at sequence_length={length} tokens."
        )
    if blank := int((lengths == 0).sum()):
        notes.append(warning(f"{blank:,} of {len(lengths):,} texts are blank."))
    length = length if options.is_unpooled else min(length, int(lengths.max()))
    require_size(corpus.origin, 4 * length * len(lengths))
    splits = [
        replace(split, columns={**split.columns, "x": padded(ids, length, tokenizer.pad_id)})
        for split, ids in zip(corpus.splits, encoded, strict=True)
    ]
    classes = options.public_classes
    dataset = labelled_dataset(corpus.origin, splits, "classification", notes, classes)
    if not isinstance(vocabulary := tokenizer.encode, Vocabulary) or not corpus.encoding:
        return dataset
    (column,) = corpus.encoding["columns"]
    column = {**column, "unit": vocabulary.unit, "tokens": list(vocabulary.tokens)}
    return replace(dataset, encoding={**corpus.encoding, "columns": [column]})


def _continued(
    corpus: Corpus, encoded: list[Encoded], tokenizer: Tokenizer, length: int, is_fixed: bool
) -> Dataset:
    """A long text gives several rows, which share no label. Its first token is never a label."""
    longest = max(len(ids) for each in encoded for ids in each) - 1
    length = longest if corpus.labels else length if is_fixed else min(length, longest)
    if short := sum(len(ids) < 2 for each in encoded for ids in each):
        corpus.notes.append(f"Left out: {short:,} text(s) without a second token to predict.")

    def rows_of(split: Examples, texts: Encoded) -> Examples:
        starts = [range(0, len(ids) - 1, max(1, length)) for ids in texts]
        require_size(corpus.origin, 8 * length * sum(map(len, starts)))
        cut = [
            ids[at : at + length + 1] for ids, own in zip(texts, starts, strict=True) for at in own
        ]
        x = padded([ids[:-1] for ids in cut], length, tokenizer.pad_id)
        y, counts = padded([ids[1:] for ids in cut], length, -1), list(map(len, starts))
        if corpus.labels:  # Only the characters that the file gives as y are labels.
            given = np.repeat(list(map(len, split.columns["y"])), counts)
            y[np.arange(length) < ((y >= 0).sum(axis=1) - given)[:, None]] = -1
        return replace(split.take(np.arange(len(split)).repeat(counts)), columns={"x": x, "y": y})

    train, *test = map(rows_of, corpus.splits, encoded)
    if not len(train):
        raise InputError(f"{corpus.origin} has no text of two tokens or more.")
    corpus.notes.append(f"The model predicts each next token, in rows of up to {length:,}.")
    if corpus.labels and _slides(corpus.splits[0]):  # A label is in the next rows' texts.
        train = replace(train, times=np.arange(len(train)))
    spec = DataSpec((length,), tokenizer.vocab_size, has_token_labels=True)
    return Dataset(spec, train, next(iter(test), None), tuple(corpus.notes))


def _slides(split: Examples) -> bool:
    return any(one[1:] == other[:-1] for one, other in itertools.pairwise(split.columns["x"][:100]))


def _note_vocabulary(corpus: Corpus, vocabulary: Vocabulary, texts: Encoded) -> None:
    corpus.notes.append(f"The vocabulary has {len(vocabulary.tokens):,} {vocabulary.unit}.")
    share = sum(ids.count(UNKNOWN) for ids in texts) / max(1, sum(map(len, texts)))
    if share >= 0.01:
        text = f"{share:.0%} of the tokens are not in it, and share one id."
        flatters = "To predict that id counts as right, which flatters the scores."
        corpus.notes.append(text if corpus.labels == "classes" else warning(f"{text} {flatters}"))
