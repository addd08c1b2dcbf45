"""Schemas, arguments and results, through the real wall."""

import jsonschema
import pytest

from support import Project, refusal, value

PLUGIN = '''
from __future__ import annotations

import datetime, enum, sys
from dataclasses import dataclass
from typing import Annotated, Any, Literal
from pydantic import BaseModel, Field
from skillward import Context, Image, Page, SkillError, ToolResult, skill, tool

class Colour(enum.Enum):
    RED = "red"

class Person(BaseModel):
    title: str = ""
    name: str
    colour: Colour = Colour.RED

class Tree(BaseModel):
    children: list[Tree] = []

class Exact(BaseModel, strict=True):
    day: datetime.date

@dataclass
class Reading:
    level: float

@skill("t")
class Tools:
    @tool(purpose="Show what came.", guardrails=["Be brief.", "Be kind."], description="For operators.")
    def echo(self, x: int | None, ctx: Context, flag: bool = False, text: str = "", person: Person | None = None):
        """Echo the arguments.

        Args:
            x: A number,
                or nothing.

        Returns:
            What was given.
        """
        return {"x": x, "flag": flag, "text": text, "person": person, "user": ctx.user}

    @tool
    def bounded(self, schema: Annotated[int, Field(gt=0)] = 1, _copy: int = Field(5, le=9)) -> int:
        return schema + _copy

    @tool
    def tree(self, tree: Tree) -> Tree:
        return tree

    @tool
    def blob(self, data: bytes) -> bytes:
        return data

    @tool
    def day(self, day: datetime.date) -> datetime.date:
        return day + datetime.timedelta(1)

    @tool
    def star(self, x, *args, **kwargs): ...

    @tool
    def unknown(self, x: Missing): ...

    @tool
    def evaluate(self, code: str) -> Any:
        return eval(code)

    @tool
    def reading(self, level: str) -> Reading:
        return Reading(float(level))

    @tool
    def wrong(self) -> int:
        return "many"

    @tool
    def find(self, found: bool) -> ToolResult[Person]:
        return ToolResult.success(Person(name="n"), "One match.") if found else ToolResult.no_data("Nobody.")

    @tool
    def fail(self) -> None:
        raise SkillError("Sold out.", "out_of_stock", detail={"left": 0})

    @tool
    def numbers(self, cursor: str | None = None) -> Page[int]:
        return Page.of(range(5), cursor, size=2)

    @staticmethod
    @tool
    def static(x: int) -> int:
        return x

    @tool
    def choose(self, n: Literal[1, 2], when: Exact | None = None) -> int:
        return n

    def unmarked(self): ...
'''


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("signatures")) as project:
        project.write("skills/tools.py", PLUGIN)
        yield project.host({"t": {"max_output": "1MB", "max_input": "2MB"}})


@pytest.fixture(scope="module")
def tools(host):
    return {tool.name.removeprefix("t_"): tool for tool in host.tools()}


def test_schemas_come_from_the_signature_and_the_docstring(tools):
    echo = tools["echo"]
    assert echo.description == (
        "Echo the arguments.\n\nReturns: What was given.\n\n"
        "Purpose: Show what came.\nGuardrail: Be brief.\nGuardrail: Be kind."
    )
    assert list(echo.input_schema["properties"]) == ["x", "flag", "text", "person"]
    assert echo.input_schema["required"] == ["x"]
    assert echo.input_schema["properties"]["x"] == {
        "anyOf": [{"type": "integer"}, {"type": "null"}],
        "description": "A number, or nothing.",
    }
    assert "unmarked" not in tools


def test_definitions_are_inlined_and_only_cycles_keep_a_reference(tools):
    schema = tools["echo"].input_schema
    assert "$ref" not in str(schema)
    person = schema["properties"]["person"]["anyOf"][0]
    assert list(person["properties"]) == ["title", "name", "colour"]
    assert person["properties"]["colour"] == {"enum": ["red"], "type": "string", "default": "red"}

    for schema, wrap in (
        (tools["tree"].input_schema, lambda t: {"tree": t}),
        (tools["tree"].output_schema, dict),
    ):
        assert schema["type"] == "object" and list(schema["$defs"]) == ["Tree"]
        validator = jsonschema.Draft202012Validator(schema)
        assert validator.is_valid(wrap({"children": [{"children": [{}]}]}))
        assert not validator.is_valid(wrap({"children": [{"children": [5]}]}))


def test_null_means_the_default_unless_it_is_a_valid_value(host):
    echoed = value(host.call("t_echo", {"x": None, "flag": None}))
    assert (echoed["x"], echoed["flag"]) == (None, False)
    assert refusal(host.call("t_echo"), "invalid_arguments") == "x: required, but missing"


def test_json_in_a_string_is_decoded_only_where_no_string_fits(host):
    echoed = value(host.call("t_echo", {"x": "7", "text": '{"a": 123}', "person": '{"name": "a"}'}))
    assert (echoed["x"], echoed["text"], echoed["person"]["name"]) == (7, '{"a": 123}', "a")


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("echo", {"x": "many"}, "x: Input should be a valid integer"),
        ("echo", {"x": 1, "txet": ""}, "txet: unknown name; the valid ones are x, flag, text, person"),
        ("echo", {"x": 1, "ctx": {}}, "ctx: unknown name"),
        ("echo", {"x": 1, "person": {"name": 5}}, "person.name: Input should be a valid string (got 5)"),
        ("echo", {"x": object()}, "not plain data"),
        ("echo", {"x": 1, "text": "\ud800"}, "surrogates"),
        ("echo", [1], "must be an object"),
        ("echo", {1: 1}, "must be an object"),
        ("bounded", {"schema": 0}, "schema: Input should be greater than 0"),
        ("bounded", {"_copy": 10}, "_copy: Input should be less than or equal to 9"),
        ("numbers", {"cursor": "x"}, "cursor: "),
    ],
    ids=lambda item: ascii(item)[:12],
)
def test_wrong_arguments_name_the_field(host, tool, arguments, message):
    assert message in refusal(host.call(f"t_{tool}", arguments), "invalid_arguments")


def test_arguments_that_are_too_deep_or_too_large_are_refused(host):
    for depth in (300, 990, 5000):
        nested = {}
        for _ in range(depth):
            nested = {"children": [nested]}
        refusal(host.call("t_tree", {"tree": nested}), "invalid_arguments")
    assert "max_input" in refusal(host.call("t_blob", {"data": bytes(3_000_000)}), "limit_exceeded")


def test_values_keep_their_meaning(host):
    assert value(host.call("t_bounded")) == 6
    assert value(host.call("t_choose", {"n": "2", "when": {"day": "2020-01-01"}})) == 2
    assert value(host.call("t_static", {"x": 2})) == 2
    assert value(host.call("t_day", {"day": "2020-02-28"})) == "2020-02-29"
    for number in (9007199254740993, 10**40, -(10**40)):
        result = host.call("t_static", {"x": number})
        assert (value(result), result.text) == (number, str(number))


def test_binary_data_goes_both_ways(host):
    for sent in (b"\x89PNG", "iVBORw=="):
        result = host.call("t_blob", {"data": sent})
        assert (value(result), result.mime_type) == (b"\x89PNG", "application/octet-stream")
    assert host.call("t_evaluate", {"code": "Image(b'x')"}).mime_type == "image/png"
    assert value(host.call("t_evaluate", {"code": "{'data': b'\\x89PNG'}"})) == {"data": "iVBORw=="}


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("evaluate", {"code": "float('nan')"}, "NaN"),
        ("evaluate", {"code": "{'a': [float('inf')]}"}, "NaN"),
        ("evaluate", {"code": "(x for x in [1.0, float('nan')])"}, "NaN"),
        ("reading", {"level": "nan"}, "NaN"),
        ("evaluate", {"code": "object()"}, "cannot be sent as JSON"),
        ("evaluate", {"code": "'\\udc80'"}, "surrogates"),
        ("wrong", {}, "does not match the tool's return type"),
        ("evaluate", {"code": "1 / 0"}, "ZeroDivisionError: division by zero"),
        ("evaluate", {"code": "sys.exit(3)"}, "SystemExit: 3"),
    ],
)
def test_a_result_that_cannot_be_sent_is_a_named_error(host, tool, arguments, message):
    assert message in refusal(host.call(f"t_{tool}", arguments), "tool_error")


def test_a_result_past_max_output_is_a_size_error(host):
    assert len(value(host.call("t_evaluate", {"code": "'x' * 1_000_000"}))) == 1_000_000
    for size in (1_000_001, 20_000_000):
        assert "skills.t.max_output" in refusal(host.call("t_evaluate", {"code": f"'x' * {size}"}), "limit_exceeded")


def test_a_tool_that_cannot_be_offered_is_rejected_with_the_reason(host, tools):
    assert not {"star", "unknown"} & tools.keys()
    assert "*args" in refusal(host.call("t_star"), "unavailable")
    assert "Missing" in refusal(host.call("t_unknown"), "unavailable")


def test_tool_results_and_skill_errors(host):
    found, nothing, failed = (
        host.call("t_find", {"found": True}),
        host.call("t_find", {"found": False}),
        host.call("t_fail"),
    )
    assert (value(found)["name"], found.text, found.no_data) == ("n", "One match.", False)
    assert (value(nothing), nothing.text, nothing.no_data) == (None, "Nobody.", True)
    assert (refusal(failed, "out_of_stock"), failed.value) == ("Sold out.", {"left": 0})
    assert refusal(host.call("t_evaluate", {"code": "ToolResult.error('No.', 'closed')"}), "closed") == "No."


def test_pages_lead_to_each_other(host):
    pages = [value(host.call("t_numbers"))]
    while pages[-1]["next_cursor"]:
        pages.append(value(host.call("t_numbers", {"cursor": pages[-1]["next_cursor"]})))
    assert [page["items"] for page in pages] == [[0, 1], [2, 3], [4]]
