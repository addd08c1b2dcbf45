"""What holds for all built-in skills."""

import re

from support import ROOT

PAGES = ROOT / "docs/skills"


def test_the_table_lists_each_skill_and_tool(project):
    rows = re.findall(r"(?m)^\| \[`(\w+)`\]\(([\w.]+).*?\) \|.*?\|(.*?)\|", (PAGES / "README.md").read_text())
    listed = {name: {word.strip() for word in tools.split(",") if "each" not in word} for name, _, tools in rows}
    assert all((PAGES / page).exists() for _, page, _ in rows)
    assert listed == {
        skill.name: {
            ("{}" if tool.level == "read" else "*{}*").format(tool.name.removeprefix(f"{skill.name}_"))
            for tool in skill.tools
        }
        for skill in project.host({}).skills()
        if skill.source.kind == "builtin"
    }


def test_a_new_worker_is_no_news_where_nothing_was_lost(project):
    mail = {"address": "ann@example.test", "smtp": {"host": "smtp.example.test"}}
    skills = {"calendar": {}, "web": {}, "email": {"config": mail}}
    chat = project.host(skills).conversation("ann")
    calls = [("calendar_list", {}), ("web_search", {"query": "q"}), ("email_list", {})]
    for call in calls:
        chat.call(*call)
    again = project.host(skills).resume(chat.id, "ann")
    assert [again.call(*call).notice for call in calls] == [None] * 3
