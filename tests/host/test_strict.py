"""Strict schemas, and the nulls that they make a model send."""

import json
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from skillward import File, Host, Policy
from skillward.adapters.nulls import without_nulls
from skillward.adapters.openai import Responses
from skillward.adapters.strict import strict_schema
from support import value


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    age: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    age: int | None = 3


class Tree(BaseModel):
    default: str = "leaf"  # a field that is named like a keyword
    children: list["Tree"] = Field([], description="Beneath it.")
    twin: "Tree | None" = None


class Patch(TypedDict):
    owner: NotRequired[str | None]


class Open(BaseModel, extra="allow"):
    name: str


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with Host(Policy(), home=tmp_path_factory.mktemp("strict"), installed=False, watch=False) as host:
        yield host


def nodes(schema):
    yield schema
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", [])]
    for child in [*children, schema["items"]] if "items" in schema else children:
        yield from nodes(child)


def test_a_null_gives_the_default_unless_the_field_can_be_null(host):
    @host.tool
    def adopt(
        pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]],
        tree: Tree,
        note: str | None,
        limit: int | None = 10,
        size: Literal["s", "m"] = "m",
        day: date = date(2020, 1, 2),
        count: Annotated[int, Field(ge=1)] = 1,
        file: File | None = None,
    ) -> list[Any]:
        return [pets, tree, note, limit, size, day, count, file]

    before = json.dumps(host.find("adopt").input_schema)
    (tool,) = [tool for tool in Responses(host).tools(strict=True) if tool["name"] == "adopt"]
    assert tool["strict"] and json.dumps(host.find("adopt").input_schema) == before
    for node in nodes(schema := tool["parameters"]):
        assert not {"default", "oneOf"} & node.keys() and {"type", "anyOf", "$ref"} & node.keys()
        assert "$ref" not in node or len(node) == 1
        if node.get("type") == "object":
            assert node["required"] == list(node["properties"]) and node["additionalProperties"] is False
    assert "10" in schema["properties"]["limit"]["description"]

    leaf = dict.fromkeys(["default", "children", "twin"])
    pets = [{"kind": "cat", "age": None}, {"kind": "dog", "age": None}]
    sent = dict.fromkeys(schema["required"]) | {"pets": pets, "tree": leaf | {"children": [leaf | {"twin": leaf}]}}
    validator = Draft202012Validator(schema)
    assert validator.is_valid(sent) and not validator.is_valid(sent | {"count": 0})
    assert not validator.is_valid(sent | {"pets": [{"kind": None, "age": None}]})
    call = {"type": "function_call", "call_id": "a", "name": "adopt", "arguments": json.dumps(sent)}
    tree = Tree(children=[Tree(twin=Tree())]).model_dump()
    pets[0]["age"] = 9
    assert value(Responses(host).run([call]).results[0]) == [pets, tree, None, None, "m", "2020-01-02", 1, None]


def test_what_cannot_be_strict_is_sent_as_it_is(host):
    deep = int
    for _ in range(10):
        deep = list[deep]
    many, long = Literal[tuple(range(1001))], Literal[tuple(f"{n:60}" for n in range(251))]
    hints = [dict[str, int], dict, list, Any, set[int], tuple[int, str], Path, bytes, Patch, Open, deep, many, long]
    for number, hint in enumerate(hints):

        def take(argument): ...

        take.__annotations__ = {"argument": hint}
        host.tool(f"loose{number}")(take)
    sent = [tool for tool in Responses(host).tools(strict=True) if tool["name"].startswith("loose")]
    assert [tool["strict"] for tool in sent] == [False] * len(hints)
    assert all(tool["parameters"] == host.find(tool["name"]).input_schema for tool in sent)
    for field in ({"type": "string", "pattern": "^(?!x)"}, {"oneOf": [{"type": "integer"}, {"type": "number"}]}):
        assert strict_schema({"type": "object", "properties": {"a": field}}) is None


def test_a_null_that_is_data_or_a_mistake_stays():
    field = {"type": "object", "additionalProperties": {"type": "integer"}}
    schema = {
        "type": "object",
        "properties": {"map": field, "any": {}, "must": {"type": "string"}},
        "required": ["must"],
    }
    sent = {"map": {"a": None}, "any": {"b": [None]}, "must": None, "unknown": None}
    assert without_nulls(sent, schema) == sent


def test_a_schema_that_is_costly_to_follow_is_given_up(monkeypatch):
    monkeypatch.setattr("skillward.adapters.nulls.MAX_STEPS", 1000)
    union = {"anyOf": [{"properties": {"a": {"type": "integer"}}}] * 100}
    schema = {"properties": {"all": {"items": union}}}
    assert without_nulls({"all": [{"a": None}]}, schema) == {"all": [{}]}
    assert without_nulls(many := {"all": [{"a": None}] * 100}, schema) is many


WORDS = st.sampled_from(
    "type object array string null properties required items anyOf oneOf $ref $defs #/$defs/a a enum const pattern format default description".split()  # noqa: SIM905
)
DATA = st.recursive(
    st.none() | st.booleans() | st.just(1) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60)
@given(st.dictionaries(WORDS, DATA, max_size=3), DATA)
def test_no_schema_of_a_plugins_breaks_an_adapter(field, argument):
    schema = {"type": "object", "properties": {"a": field}, "$defs": {"a": {"anyOf": [field, {"$ref": "#/$defs/a"}]}}}
    assert (strict := strict_schema(schema)) is None or strict["required"] == ["a"]
    assert without_nulls({"a": argument, "b": None}, schema)["b"] is None
