"""Shakespeare's plays, with a client for each role (McMahan et al., 2017; Caldas et al., 2018)."""

import collections
import re
import string
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fedreg import InputError
from fedreg.data import TextTask, Tokenizer, download
from fedreg.protocol import Arrays, Dataset, Task, warning

URL = "https://storage.googleapis.com/tff-datasets-public/shakespeare.sqlite.lzma"
SHA256 = "d3d11fceb9e105439ac6f4d52af6efafed5a2a1e1eb24c5bd2dd54ced242f5c4"
IDS = {each: 2 + place for place, each in enumerate(string.printable[:95] + "\n")}
"""Those of ASCII's printable characters and of a line's end. Padding is 0, and any other is 1."""


class _InAscii(TextTask):
    def own_tokenizer(self) -> Tokenizer:
        return Tokenizer(lambda texts: [[IDS.get(c, 1) for c in t] for t in texts], 2 + len(IDS))


class Shakespeare(Task):
    """Predict each next character of 715 roles in Shakespeare. Downloaded once, or from --data."""

    is_public = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "run.model": "lstm",
        "bench.rounds": 100,
        "bench.eval_every": 20,
        "run.clients_per_round": 10,
        "client_update.batch_size": 4,
        "client_update.client_lr": 1.0,
        "client_update.gradient_clip": 1.0,
    }

    def read(self) -> Dataset:
        if self.test_data:
            raise InputError("shakespeare takes no --test-data. For your own text, use -t text.")
        path = self.data or download(URL, SHA256, "shakespeare")
        if path.suffix.lower() in (".sqlite", ".lzma", ".xz"):
            return _InAscii(data=path).read()
        # A script may hold several plays, of which one has a NURSE and another a Nurse.
        dataset = _InAscii(data=_roles(path), spellings="distinct").read()
        notes = [
            f"The clients are the speakers in {path}, which is not TFF's data set of 715 roles."
        ]
        labels = dataset.train.columns["y"]
        if (share := np.mean(labels[labels >= 0] == 1)) >= 0.01:
            notes.append(
                warning(
                    f"{share:.0%} of the characters are not ASCII's, and count as one, which "
                    "flatters the scores. For such text, use -t text."
                )
            )
        return replace(dataset, notes=(*notes, *(n for n in dataset.notes if n.startswith("Left"))))


def _roles(path: Path) -> Arrays:
    """Read a script in which a speech follows its speaker's name, and a blank line ends it."""
    try:
        script = path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} can't be read as UTF-8 text: {error}.") from error
    speeches = collections.defaultdict(list)
    for paragraph in re.split(r"\n\s*\n", script.strip()):
        speaker, _, speech = paragraph.partition("\n")
        if not speaker.rstrip().endswith(":"):
            raise InputError(
                f"{path} is no script: each speech must follow a line with its speaker's name and "
                f"a colon, but one follows {speaker[:60]!r}. For other text, use -t text."
            )
        if speech:
            speeches[speaker.rstrip()[:-1]].append(speech)
    if len(speeches) < 2:
        raise InputError(f"{path} has under two speakers. A blank line must end each speech.")
    texts = ["\n".join(each) for each in speeches.values()]
    return Arrays({"client": list(speeches), "text": np.array(texts, object)})
