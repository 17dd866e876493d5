"""The console's files. They hold no data, so they need no key."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

_FOLDER = Path(__file__).parents[2] / "console"
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_ASSETS = {file.relative_to(_FOLDER).as_posix(): file for file in _FOLDER.rglob("*") if file.suffix in _TYPES}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "cache-control": "no-cache",  # or an upgrade could mix old modules with new
}

router = APIRouter(include_in_schema=False)


@router.api_route("/", methods=["GET", "HEAD"])
async def page() -> Response:
    return FileResponse(_FOLDER / "index.html", headers=_HEADERS, media_type="text/html")


@router.get("/console/{name:path}")
async def asset(name: str) -> Response:
    if (file := _ASSETS.get(name)) is None:
        raise HTTPException(404)
    return FileResponse(file, headers=_HEADERS, media_type=_TYPES[file.suffix])
