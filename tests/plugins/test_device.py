import itertools
import re
import runpy

import trustme
from paho.mqtt.client import topic_matches_sub

from mqtt_servers import mosquitto, mqtt_peer
from support import ROOT, eventually, refusal, value

SPECIFICATION = re.search(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/skills/device.md").read_text())[1]


def table(port, **config):
    config = {"host": "127.0.0.1", "port": port, "specification": "thermostat.yaml", **config}
    config = {"publish": ["home/thermostat/#"], "subscribe": ["home/+/#"], **config}
    return {"level": "write", "base_path": "ws", "hosts": {"allow": [f"127.0.0.1:{port}"]}, "config": config}


def test_a_device_is_held_to_its_specification_and_comes_back_after_an_outage(project):
    project.write("ws/thermostat.yaml", SPECIFICATION)
    with mosquitto() as port, mqtt_peer(port, "home/thermostat/set/#") as (say, hear):
        say("home/thermostat/status", '{"temperature": 21.5, "mode": "heat"}', retain=True)
        host = project.host({"device": table(port)})
        target = next(tool for tool in host.tools() if tool.name == "device_set_target")
        assert (target.level, target.input_schema["properties"]["celsius"]["maximum"]) == ("write", 28)
        state = value(host.call("device_state"))
        assert (state["temperature"]["value"], state["temperature"]["unit"], state["mode"]["value"]) == (
            21.5,
            "°C",
            "heat",
        )

        for wrong in (28.5, 15, float("nan"), "NaN", True, "warm", None):
            refusal(host.call("device_set_target", {"celsius": wrong}), "invalid_arguments")
        refusal(host.call("device_set_target", {"celsius": 20, "boost": True}), "invalid_arguments")
        refusal(host.call("device_set_mode", {"mode": "melt"}), "invalid_arguments")
        around = (f"home/thermostat/set{rest}" for rest in ("", "/target", "/target/celsius"))
        for topic in (*around, "home/door/open", "$SYS/x"):
            refusal(host.call("device_publish", {"topic": topic, "payload": "99"}), "denied")
        refusal(host.call("device_publish", {"topic": "home/thermostat/+", "payload": ""}), "invalid_arguments")
        for topic in ("#", "+/door", "$share/g/home/a/b"):
            assert "home/+/#" in refusal(host.call("device_subscribe", {"topic": topic}), "denied")

        value(host.call("device_set_target", {"celsius": "22.5"}))
        value(host.call("device_set_mode", {"mode": "off"}))
        value(host.call("device_publish", {"topic": "home/thermostat/set/name", "payload": "Hall"}))
        assert [hear()[1] for _ in range(3)] == ['{"celsius": 22.5}', "off", "Hall"]

        assert host.call("device_events").no_data
        value(host.call("device_subscribe", {"topic": "home/door/+"}))
        say("home/thermostat/alarm/frost", "1e999")
        say("home/door/bell", b"\xff")
        events = value(host.call("device_events"))["events"]
        assert [(e["event"], e["value"]) for e in events] == [
            ("alarm", "1e999"),
            (None, "[1 bytes, too long or not text]"),
        ]

    eventually(lambda: "cannot be used" in host.call("device_set_mode", {"mode": "heat"}).text)
    with mosquitto(port), mqtt_peer(port, "home/thermostat/set/#") as (say, hear):
        eventually(lambda: host.call("device_state").no_data)  # what it knew may be out of date
        say("home/door/bell", "7")
        later = value(host.call("device_events", {"after": 2, "wait": 20}))
        assert ([event["value"] for event in later["events"]], later["interruptions"]) == ([7], 1)
        value(host.call("device_set_mode", {"mode": "cool"}))
        assert hear()[1] == "cool"  # and not the command that was refused meanwhile


def test_tls_is_verified(project, monkeypatch):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key := project.root / "key.pem")
    with mosquitto(settings=f"allow_anonymous true\ncertfile {key}\nkeyfile {key}") as port:
        rules = {"device": table(port, tls=True, specification=None)}
        host = project.host(rules)
        assert "CERTIFICATE_VERIFY_FAILED" in refusal(host.health("device"), "unavailable")
        authority.cert_pem.write_to_path(project.root / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(project.root / "ca.pem"))
        assert "answers" in value(host.health("device", user="another"))


def test_a_filter_covers_another_only_if_it_matches_all_its_topics():
    covers = runpy.run_path(ROOT / "plugins/skillward_plugins/builtin/device/topics.py")["covers"]

    def spelled(words, most):
        return ["/".join(levels) for n in range(1, most + 1) for levels in itertools.product(words, repeat=n)]

    topics = spelled(["a", "b", "$x", ""], 4)
    filters = [text for text in spelled(["a", "$x", "+", "#"], 3) if "#/" not in text]
    matched = {text: {topic for topic in topics if topic_matches_sub(text, topic)} for text in filters}
    for allowed, asked in itertools.product(filters, repeat=2):
        same_but_for_spelling = (allowed, asked) == ("+/#", "#")
        assert same_but_for_spelling or covers(allowed, asked) == (matched[asked] <= matched[allowed]), (allowed, asked)


def test_a_doubtful_specification_is_refused(project):
    slips = {
        "maximun": ("maximum: 28", "maximun: 28"),
        "duplicate key": ("maximum: 28", "maximum: 28, maximum: 90"),
        "above its maximum": ("maximum: 28", "maximum: 2"),
        "wildcard": ("set/mode", "set/+"),
        "outside config.publish": ("thermostat/set/mode", "door"),
    }
    project.write("ws/thermostat.yaml", SPECIFICATION)
    agents = {}
    for n, slip in enumerate(slips.values()):
        project.write(f"ws/{n}.yaml", SPECIFICATION.replace(*slip))
        agents[f"a{n}"] = {"skills": {"device": {"config": {"specification": f"{n}.yaml"}}}}
    device = project.host({"device": table(1) | {"hosts": {}}}, agents=agents).skill("device")
    assert len(device.tools) == 6  # with no broker
    for problem, note in zip(slips, device.notes, strict=True):
        assert problem in note
