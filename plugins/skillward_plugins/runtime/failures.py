"""From an exception that leaves a tool to the error that its caller reads."""

import errno
import json
import os
import sys
import traceback
from collections.abc import Iterator

from skillward_plugins.protocol import MAX_MESSAGE, Failure
from skillward_plugins.results import SkillError
from skillward_plugins.runtime.sockets import ConnectionDenied
from skillward_plugins.signature import to_json
from skillward_sandbox import Decision, Grant

_LIMITS = {errno.EFBIG: "max_file_size", errno.EMFILE: "max_open_files", errno.ENOMEM: "memory"}
_MACHINERY = (os.path.dirname(__file__), "<frozen importlib")


def format_traceback(error: BaseException) -> str:
    """The traceback from where the plugin's own code begins."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_MACHINERY):
        frames = frames.tb_next
    return _sendable("".join(traceback.format_exception(type(error), error, frames))[-MAX_MESSAGE:])


def failure(id: int, error: BaseException, grant: Grant) -> Failure:
    if isinstance(error, SkillError):
        try:
            return Failure(id, error.code, _sendable(str(error.message)), "", to_json(error.detail))
        except SkillError as unsendable:
            return Failure(id, error.code, _sendable(f"{error.message} ({unsendable})"))
    trace = format_traceback(error)
    print(trace, file=sys.stderr, end="")
    code, message = _classify(error, grant)
    return Failure(id, code, _sendable(message), trace)


def _sendable(text: str) -> str:
    return text[:MAX_MESSAGE].encode(errors="replace").decode()


def _classify(error: BaseException, grant: Grant) -> tuple[str, str]:
    # HTTP clients wrap the refusal in an error of their own.
    if refused := next((cause for cause in _causes(error) if isinstance(cause, ConnectionDenied)), None):
        return "denied", grant.explain(refused.decision)
    if isinstance(error, MemoryError):
        return "limit_exceeded", grant.explain_limit("memory")
    if isinstance(error, OSError) and error.errno in _LIMITS:
        return "limit_exceeded", grant.explain_limit(_LIMITS[error.errno])
    if isinstance(error, PermissionError) or (isinstance(error, OSError) and _is_mount_refusal(error)):
        return "denied", _explain_denial(error, grant)
    return "tool_error", "".join(traceback.format_exception_only(error)).strip()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _is_mount_refusal(error: OSError) -> bool:
    """With namespaces, a read-only or pinned mount refuses before Landlock is asked."""
    return error.errno == errno.EROFS or (error.errno == errno.EBUSY and error.filename is not None)


def _explain_denial(error: OSError, grant: Grant) -> str:
    names = [
        os.fsdecode(name)
        for name in (error.filename, error.filename2)
        if isinstance(name, str | bytes | os.PathLike)
    ]
    functions = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    if (
        names
        and functions[-1] in ("_execute_child", "_posix_spawn", "_execvpe")
        and not os.path.isdir(names[0])
    ):
        program = json.dumps(os.path.basename(names[0]))
        fix = f'add {program} to {{rule}}, with level = "execute"'
        return grant.explain(Decision(False, "commands.allow", f"start {program}", fix))
    for path in map(os.path.realpath, names):
        reading, writing = grant.judge_path(path, write=False), grant.judge_path(path, write=True)
        if reading.rule == "paths.read" and not reading.allowed and error.errno == errno.EACCES:
            return grant.explain(reading) + ' (to write it: paths.write, with level = "write")'
        if not reading.allowed and reading.rule != "paths.read":
            return grant.explain(reading)
        if not writing.allowed:
            return grant.explain(writing)
    return f"{grant.skill} was refused, by the wall or by a file's own permissions: {error}"
