"""The knowledge example, really installed: Qdrant and a real model run behind the wall."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from huggingface_hub import hf_hub_download

from sites import reply, site
from support import ROOT, refusal, value

MODEL = "Xenova/all-MiniLM-L6-v2"
HANDBOOK = """# Travel

Flights over six hours may be booked in business class.

# Absence

If you are ill, phone your manager before nine.
A doctor's note is needed from the third day.
"""


def test_knowledge(project):
    hub = project.enter_context(site())
    for file in ("tokenizer.json", "onnx/model_quantized.onnx"):
        hub.routes[f"/{MODEL}/resolve/main/{file}"] = reply(status=302, Location=f"/cdn/{file}")
        hub.routes[f"/cdn/{file}"] = reply(Path(hf_hub_download(MODEL, file)).read_bytes(), "application/octet-stream")
    project.write("ws/handbook.md", HANDBOOK)
    project.write("ws/sums.md", "".join(f"# Sum {n}\n\n{n} + {n} = {2 * n}\n\n" for n in range(16)))
    project.write("ws/pets/cat.txt", "Give the kitten its food twice a day.")
    (project.ws / "menu.txt").write_bytes("Crème brûlée\r\nand cake follow the soup.".encode("utf-16"))
    (project.ws / "photo.png").write_bytes(b"\x89PNG\0\0")
    (project.ws / "link.txt").symlink_to(project.write("canary.txt", "The safe opens with 1234."))

    host = project.host({})
    host.install(ROOT / "examples/knowledge")
    rules = {"base_path": "ws", "hosts": {"allow": [hub.place]}, "config": {"hub": hub.url, "index_seconds": 0}}
    project.policy({"knowledge": rules | {"timeout": "120s", "start_timeout": "60s"}})
    host.reload()

    def best(query, caller=host):
        match = value(caller.call("knowledge_search", {"query": query}))[0]
        return match["file"], match["first_line"], match["last_line"], match["text"]

    def index(**arguments):
        report = value(host.call("knowledge_index", arguments))
        return report["added"], report["removed"], report["waiting"]

    assert host.call("knowledge_search", {"query": "anything"}).no_data
    report = value(host.call("knowledge_index"))
    assert report["skipped"] == {"link.txt": "denied", "photo.png": "not text"} and report["waiting"] == 4
    assert (index(), index()) == ((4, 0, 0), (0, 0, 0))  # with no time allowed, each call does one batch
    assert best("What do I do when I get sick?")[:3] == ("handbook.md", 5, 8)
    assert best("dessert") == ("menu.txt", 1, 2, "Crème brûlée\nand cake follow the soup.")

    with host.conversation() as other, ThreadPoolExecutor() as pool:
        found = pool.map(lambda caller: {best("airplane seats", caller)[:2] for _ in range(5)}, [host, other])
        assert list(found) == [{("handbook.md", 1)}] * 2
    assert len(hub.requests) == 4

    project.write("ws/pets/cat.txt", "Water the ferns on Mondays.")
    (project.ws / "menu.txt").unlink()
    assert best("dessert")[0] != "menu.txt"
    assert (index(folder="pets"), index()) == ((1, 1, 0), (0, 1, 0))
    assert best("caring for plants") == ("pets/cat.txt", 1, 1, "Water the ferns on Mondays.")
    assert "holds 19 passages" in value(host.health("knowledge"))
    refusal(host.call("knowledge_index", {"folder": ".."}), "denied")
