"""Many users and several processes on one policy. docs/frameworks.md shows how to run and call it."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from users import identify

from skillward import (
    LATER,
    AttachmentError,
    Context,
    Conversation,
    Host,
    NoSuchApproval,
    NoSuchConversation,
    NoSuchFile,
    Result,
)
from skillward.mcp import HttpApp

MAX_BODY = 1_000_000

# Under --preload this runs once, before the fork. Each process then starts plugin workers of its own.
host = Host(Path(__file__).with_name("policy.toml"))


@host.tool
def whoami(ctx: Context) -> str | None:
    """The name of the user."""
    return ctx.user


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with host:
        yield


app = FastAPI(lifespan=lifespan, max_body_size=MAX_BODY, openapi_url=None)
app.add_route("/mcp", HttpApp(host, authenticate=identify, sessions=False, max_request=MAX_BODY))


def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    if (who := identify(bearer.credentials)) is None:
        raise HTTPException(401, "A valid bearer token is needed.", {"WWW-Authenticate": "Bearer"})
    return who.user


User = Annotated[str, Depends(signed_in)]


def resumed(conversation: str, user: User) -> Conversation:
    """Only for the user who began it. It is left open, so that its workers stay warm until they time out."""
    return host.resume(conversation, user, approve=LATER)


Chat = Annotated[Conversation, Depends(resumed)]


@app.exception_handler(NoSuchConversation)
@app.exception_handler(NoSuchApproval)
@app.exception_handler(NoSuchFile)
@app.exception_handler(AttachmentError)
def refuse(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 422 if isinstance(error, AttachmentError) else 404)


def shown(result: Result) -> dict[str, Any]:
    """Not the error's traceback, which is for the plugin's author."""
    error, files = result.error and result.error.code, [file.id for file in result.files]
    return {"text": result.text, "error": error, "approval": result.approval, "files": files}


@app.post("/conversations")
def begin(user: User):
    with host.conversation(user) as chat:
        return {"id": chat.id, "tools": [tool.name for tool in chat.tools()]}


@app.post("/conversations/{conversation}/tools/{tool}")
async def call(chat: Chat, tool: str, arguments: dict[str, Any]):
    return shown(await chat.acall(tool, arguments))


@app.post("/conversations/{conversation}/files")
async def attach(chat: Chat, name: str, request: Request):
    return {"id": (await asyncio.to_thread(chat.attach, name, await request.body())).id}


@app.get("/conversations/{conversation}/files/{id}")
def download(chat: Chat, id: str):
    file = chat.file(id)
    return Response(file.data, headers=file.headers)


@app.get("/conversations/{conversation}/approvals")
def approvals(chat: Chat):
    return [{"id": approval.id, "call": approval.shown} for approval in chat.approvals()]


@app.post("/conversations/{conversation}/approvals/{id}")
async def approve(chat: Chat, id: str):
    return shown(await chat.aapprove(id, by=chat.user))


@app.delete("/conversations/{conversation}/approvals/{id}")
def reject(chat: Chat, id: str):
    return shown(chat.reject(id, by=chat.user))
