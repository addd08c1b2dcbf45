"""From an exception that leaves a tool to the error that its caller reads."""

import errno
import json
import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from skillward_plugins.context import Denied
from skillward_plugins.protocol import MAX_MESSAGE, Failure
from skillward_plugins.results import Misfit, SkillError
from skillward_plugins.runtime.sockets import ConnectionDenied
from skillward_plugins.signature import to_json
from skillward_sandbox.resolving import grantable
from skillward_sandbox.rules import Decision, Grant

_LIMITS = {errno.EFBIG: "max_file_size", errno.EMFILE: "max_open_files", errno.ENOMEM: "memory"}
_MACHINERY = (os.path.dirname(__file__), "<frozen importlib")


def format_traceback(error: BaseException) -> str:
    """The traceback from where the plugin's own code begins."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_MACHINERY):
        frames = frames.tb_next
    return _sendable("".join(traceback.format_exception(type(error), error, frames))[-MAX_MESSAGE:])


def failure(id: int, error: BaseException, grant: Grant) -> Failure:
    trace = ""
    if not isinstance(error, SkillError):
        trace = format_traceback(error)
        print(trace, file=sys.stderr, end="")
        error = _classify(error, grant)
    try:
        message, detail = str(error.message), to_json(error.detail)
    except SkillError as unsendable:
        message, detail = f"{error.message} ({unsendable})", b"null"
    answer = Failure(id, error.code, _sendable(message), trace, detail, began=not isinstance(error, Misfit))
    if isinstance(error, Denied):
        answer.rule, want = error.decision.rule, error.decision.want
        answer.want = want if want and len(want[1]) <= 1000 and want[1].isprintable() else None
    return answer


def _sendable(text: str) -> str:
    return text[:MAX_MESSAGE].encode(errors="replace").decode()


def _classify(error: BaseException, grant: Grant) -> SkillError:
    for cause in _causes(error):  # clients wrap a refused connection in errors of their own
        if isinstance(cause, ConnectionDenied) and not (decision := cause.decision(grant)).allowed:
            return Denied(grant, decision)
    if isinstance(error, MemoryError):
        return SkillError(grant.explain_limit("memory"), "limit_exceeded")
    if isinstance(error, OSError) and error.errno in _LIMITS:
        return SkillError(grant.explain_limit(_LIMITS[error.errno]), "limit_exceeded")
    if isinstance(error, PermissionError) or (isinstance(error, OSError) and _is_mount_refusal(error)):
        if refusal := _likely_refusal(error, grant):
            return Denied(grant, refusal)
        return SkillError(f"{grant.skill} was refused, by the wall or by a file's own permissions: {error}", "denied")
    return SkillError("".join(traceback.format_exception_only(error)).strip())


def _causes(error: BaseException) -> Iterator[BaseException]:
    chain = [error]
    for cause in islice(chain, 50):  # which grows
        yield cause
        chain += filter(None, [cause.__cause__ or cause.__context__, *getattr(cause, "exceptions", ())])


def _is_mount_refusal(error: OSError) -> bool:
    """With namespaces, a read-only or pinned mount refuses before Landlock is asked."""
    return error.errno == errno.EROFS or (error.errno == errno.EBUSY and error.filename is not None)


def _likely_refusal(error: OSError, grant: Grant) -> Decision | None:
    """The error says which path, and not what was tried. The first thing that the grant lacks is named."""
    paths = (error.filename, error.filename2)
    names = [os.fsdecode(name) for name in paths if isinstance(name, str | bytes | os.PathLike)]
    functions = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    if names and functions[-1] in ("_execute_child", "_posix_spawn", "_execvpe") and not os.path.isdir(names[0]):
        program = json.dumps(names[0], ensure_ascii=False)
        fix = f'add {program} to {{rule}}, with level = "execute"'
        return Decision(False, "commands.allow", f"start {program}", fix, ("commands.allow", names[0]))
    for path in map(os.path.realpath, names):
        reading, writing = grant.judge_path(path, write=False), grant.judge_path(path, write=True)
        if not reading.allowed and (not reading.want or (error.errno == errno.EACCES and os.path.exists(path))):
            hint = " (or, if it was writing, to paths.write)" * bool(reading.want)
            return replace(reading, reason=reading.reason + hint)
        if not writing.allowed:
            return grantable(writing)
    return None
