"""A heavy native plugin: it searches a folder by meaning, with Qdrant and an ONNX model."""

import hashlib
import json
import os
import time
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from skillward import Context, SkillError, ToolResult, skill, tool
from skillward_knowledge.model import Model, downloaded
from skillward_knowledge.passages import Passage, passages, texts
from skillward_knowledge.store import Store, opened

FORMAT = 1
_BATCH = 16

Query = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]


class Settings(BaseModel):
    model: str = Field("Xenova/all-MiniLM-L6-v2", description="The model's name on the hub.")
    hub: str = Field("https://huggingface.co", description="Where it is downloaded from, once.")
    model_folder: str | None = Field(None, description="Or a folder that holds it already.")
    weights: str = Field("onnx/model_quantized.onnx", description="The model's ONNX file.")
    url: str | None = Field(None, description="A Qdrant server, in place of the embedded one.")
    api_key: str | None = Field(None, description="That server's key.")
    collection: str = Field("knowledge", pattern=r"^[\w-]{1,64}$", description="How its collections' names start.")
    index_seconds: float = Field(10, ge=0, description="How long one call indexes. Keep it well below the timeout.")


class Report(BaseModel):
    added: int
    removed: int
    waiting: int = Field(description="Passages still to add or remove. Call again until there are none.")
    skipped: dict[str, str] = Field(description="The first 50 files that were left out, and why.")


class Match(Passage):
    score: float


@skill(
    "knowledge",
    purpose="Find passages in the user's documents by meaning.",
    guardrails="Name the file and lines of each passage that you rely on.",
    needs={"hosts": {"allow": ["huggingface.co:443", "*.huggingface.co:443", "*.hf.co:443"]}},
    stateful=False,  # the loaded model is only a cache
)
class Knowledge:
    """Indexes the text files in its base path. It needs the hosts only to download its model."""

    def __init__(self, config: Settings) -> None:
        self.config = config
        self._loaded: Model | None = None

    @tool
    def index(self, ctx: Context, folder: str = ".") -> Report:
        """Bring the index up to date with a folder's text files. Use it before the first search, and after changes.

        Only what has changed is read by the model. While `waiting` is not 0, call it again.

        Args:
            folder: The whole working folder, or one inside it.
        """
        if not (root := ctx.path(folder)).is_dir():
            raise SkillError(f"{folder} is not a folder", "invalid_arguments")
        model, skipped = self._model(ctx), {}
        found = (passage for file, text in texts(root, ctx, skipped) for passage in passages(file, text, model.tokens))
        wanted = {passage.key(): passage for passage in found}

        # Each batch is stored as it is done, so a call that stops early, or is killed, loses nothing.
        deadline, added, removed = time.monotonic() + self.config.index_seconds, 0, 0
        with self._store(ctx) as store:
            held = {key for key, file in store.files().items() if file.startswith(os.path.join(root, ""))}
            work = [*(held - wanted.keys()), *(key for key in wanted if key not in held)]
            for start in range(0, len(work), _BATCH):
                keys = work[start : start + _BATCH]
                store.remove(stale := [key for key in keys if key in held])
                store.add(new := [(wanted[key], model.embed(wanted[key].text)) for key in keys if key not in held])
                added, removed = added + len(new), removed + len(stale)
                ctx.progress(added + removed, len(work))
                if time.monotonic() > deadline:
                    break
        left_out = {_shown(file): why for file, why in islice(skipped.items(), 50)}
        return Report(added=added, removed=removed, waiting=len(work) - added - removed, skipped=left_out)

    @tool
    def search(
        self, query: Query, ctx: Context, limit: Annotated[int, Field(ge=1, le=20)] = 5
    ) -> ToolResult[list[Match]]:
        """Find the passages closest in meaning to a question, each with its file and lines.

        Passages are as they were when last indexed. The closest may still be beside the point, so read them;
        a score below about 0.2 means unrelated.

        Args:
            query: A question or a description, in plain words.
            limit: The most passages to return.
        """
        vector = self._model(ctx).embed(query)
        with self._store(ctx) as store:
            # The index must not give away a file that has been deleted, or taken out of the grant.
            found = (pair for pair in store.nearest(vector) if _is_readable(pair[0].file, ctx))
            best = list(islice(found, limit)) if store.count() else []
        if not best:
            return ToolResult.no_data("Nothing is indexed. Call knowledge_index first.")
        matches = [Match(**dict(p) | {"file": _shown(p.file)}, score=round(score, 3)) for p, score in best]
        shown = (f"{m.file}:{m.first_line}-{m.last_line} (score {m.score})\n{m.text}" for m in matches)
        return ToolResult.success(matches, "\n\n".join(shown))

    def health(self, ctx: Context) -> str:
        dimensions = len(self._model(ctx).embed("health"))
        with self._store(ctx) as store:
            return f"the model gives {dimensions} dimensions, and Qdrant holds {store.count()} passages"

    def _model(self, ctx: Context) -> Model:
        if self._loaded is None:
            c = self.config
            folder = ctx.path(c.model_folder) if c.model_folder else downloaded(ctx, c.hub, c.model, c.weights)
            self._loaded = Model(folder, c.weights)
        return self._loaded

    def _store(self, ctx: Context) -> AbstractContextManager[Store]:
        """A collection for each user, since a server is shared, and for each model, since their vectors differ."""
        owner = hashlib.sha256(json.dumps([ctx.user, self._model(ctx).fingerprint]).encode()).hexdigest()[:24]
        return opened(ctx.state_dir, f"{self.config.collection}-{FORMAT}-{owner}", self.config.url, self.config.api_key)


def _is_readable(file: str, ctx: Context) -> bool:
    try:
        return ctx.path(file).is_file()
    except (SkillError, OSError):
        return False


def _shown(file: str) -> str:
    path = Path(os.fsencode(file).decode(errors="replace"))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
