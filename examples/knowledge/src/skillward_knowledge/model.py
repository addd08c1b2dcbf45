"""The embedding model: a sentence transformer in ONNX form, and its tokenizer."""

import fcntl
import hashlib
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer, Truncation

from skillward import Context, SkillError

TOKENIZER = "tokenizer.json"
MAX_TOKENS = 256


class Model:
    def __init__(self, folder: Path, weights: str) -> None:
        for name in (TOKENIZER, weights):
            if not (folder / name).is_file():
                raise SkillError(f"the model's folder {folder} has no {name}; the operator must add it", "unavailable")
        with (folder / weights).open("rb") as file:
            self.fingerprint = hashlib.file_digest(file, "sha256").hexdigest()
        self._tokenizer = Tokenizer.from_str((folder / TOKENIZER).read_text("utf-8")).compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # one short text gains little from more, and other skills want the cores
        self._session = onnxruntime.InferenceSession(folder / weights, options, providers=["CPUExecutionProvider"])

    def tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False, padding=None, truncation=None))

    def embed(self, text: str) -> list[float]:
        """The mean over the tokens. One text at a time: a quantised model's answer depends on its whole batch."""
        encoding = self._tokenizer.encode(text, padding=None, truncation=Truncation(MAX_TOKENS))
        known = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
        }
        inputs = {wanted.name: np.array([known[wanted.name]], np.int64) for wanted in self._session.get_inputs()}
        return self._session.run(None, inputs)[0][0].mean(axis=0).tolist()


def downloaded(ctx: Context, hub: str, name: str, weights: str) -> Path:
    """The model's folder. Its files come from the hub once, however many conversations want them."""
    folder = ctx.state_dir / "models" / name
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for file in (file for file in (TOKENIZER, weights) if not (folder / file).exists()):
            url, draft = f"{hub.rstrip('/')}/{name}/resolve/main/{file}", folder / ".draft"
            with ctx.http.stream("GET", url) as response, draft.open("wb") as saved:
                if not response.is_success:
                    fix = "the operator must check the settings model and weights, or set model_folder"
                    raise SkillError(f"{url} answered {response.status_code}: {fix}", "unavailable")
                saved.writelines(response.iter_bytes())
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            draft.replace(folder / file)
    return folder
