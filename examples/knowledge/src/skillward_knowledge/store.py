"""One Qdrant collection of passages, embedded or on a server."""

import fcntl
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from qdrant_client import QdrantClient, models

from skillward_knowledge.passages import Passage


class Store:
    def __init__(self, client: QdrantClient, name: str) -> None:
        self._client, self._name = client, name

    def count(self) -> int:
        return self._client.count(self._name).count if self._client.collection_exists(self._name) else 0

    def files(self) -> dict[str, str]:
        """The file of each passage, by the passage's key."""
        if not (count := self.count()):
            return {}
        points, _ = self._client.scroll(self._name, limit=count, with_payload=["file"])
        return {str(point.id): point.payload["file"] for point in points}

    def add(self, embedded: Sequence[tuple[Passage, list[float]]]) -> None:
        if not embedded:
            return
        if not self._client.collection_exists(self._name):
            vectors = models.VectorParams(size=len(embedded[0][1]), distance=models.Distance.COSINE)
            self._client.create_collection(self._name, vectors)
        points = [models.PointStruct(id=p.key(), vector=vector, payload=p.model_dump()) for p, vector in embedded]
        self._client.upsert(self._name, points)

    def remove(self, keys: Collection[str]) -> None:
        if keys:
            self._client.delete(self._name, models.PointIdsList(points=list(keys)))

    def nearest(self, vector: list[float]) -> Iterator[tuple[Passage, float]]:
        """Best first, for as long as the caller wants more."""
        offset, limit = 0, 32
        while points := self._client.query_points(self._name, vector, limit=limit, offset=offset).points:
            yield from ((Passage(**point.payload), point.score) for point in points)
            offset, limit = offset + limit, limit * 2


@contextmanager
def opened(state: Path, name: str, url: str | None, api_key: str | None) -> Iterator[Store]:
    """Embedded Qdrant admits one process at a time, and each conversation is one. So they take turns."""
    if url:
        with closing(QdrantClient(url, port=None, api_key=api_key, check_compatibility=False)) as client:
            yield Store(client, name)
        return
    with (state / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with closing(QdrantClient(path=str(state / name))) as client:
            yield Store(client, name)
