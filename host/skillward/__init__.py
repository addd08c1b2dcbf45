"""Skillward: a plugin host that runs AI-agent skills behind a kernel wall.

Names load on first use, so `from skillward import tool` in a plugin brings in nothing of the host.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from skillward.approvals import LATER as LATER
    from skillward.approvals import Approval as Approval
    from skillward.approvals import NoSuchApproval as NoSuchApproval
    from skillward.approvals import ask_terminal as ask_terminal
    from skillward.attachments import Attachment as Attachment
    from skillward.attachments import AttachmentError as AttachmentError
    from skillward.attachments import NoSuchFile as NoSuchFile
    from skillward.batches import ToolCall as ToolCall
    from skillward.conversation import Conversation as Conversation
    from skillward.conversations import NoSuchConversation as NoSuchConversation
    from skillward.events import CallEvent as CallEvent
    from skillward.host import Host as Host
    from skillward.installing.store import InstallError as InstallError
    from skillward.party import Identity as Identity
    from skillward.result import Error as Error
    from skillward.result import Result as Result
    from skillward.skills import Skill as Skill
    from skillward.skills import Tool as Tool
    from skillward_plugins import CommandResult as CommandResult
    from skillward_plugins import Context as Context
    from skillward_plugins import DynamicTool as DynamicTool
    from skillward_plugins import File as File
    from skillward_plugins import Image as Image
    from skillward_plugins import Page as Page
    from skillward_plugins import SkillError as SkillError
    from skillward_plugins import ToolResult as ToolResult
    from skillward_plugins import hookimpl as hookimpl
    from skillward_plugins import skill as skill
    from skillward_plugins import tool as tool
    from skillward_plugins import toolset as toolset
    from skillward_policies.loading import load_policy as load_policy
    from skillward_policies.model import Policy as Policy
    from skillward_policies.model import PolicyError as PolicyError

WORKER_ENTRY = "skillward_plugins.runtime.entry:prepare"  # what the launcher loads for every template

_HOMES = {
    name: module
    for module, names in {
        "skillward.skills": "Skill Tool",
        "skillward.approvals": "LATER Approval NoSuchApproval ask_terminal",
        "skillward.attachments": "Attachment AttachmentError NoSuchFile",
        "skillward.batches": "ToolCall",
        "skillward.conversations": "NoSuchConversation",
        "skillward.events": "CallEvent",
        "skillward.conversation": "Conversation",
        "skillward.party": "Identity",
        "skillward.host": "Host",
        "skillward.installing.store": "InstallError",
        "skillward.result": "Error Result",
        "skillward_plugins": "CommandResult Context File Image Page SkillError ToolResult hookimpl skill tool "
        "DynamicTool toolset",
        "skillward_policies.loading": "load_policy",
        "skillward_policies.model": "Policy PolicyError",
    }.items()
    for name in names.split()
}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
