"""What a server's error means. Each server words these in its own way."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress

from elenco.actors.errors import ContentFiltered, ContextOverflow, ModelError, ModelUnavailable

_BILLING = re.compile(r"insufficient_quota|credit_balance_exhausted|spend_limit_exceeded")
_FILTER = re.compile(r"content_filter|content_policy|bio_policy|policy_violation")
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (model|prompt) length|(prompt|input) is too long"
    r"|input token count.*exceeds|request too large",
    re.IGNORECASE,
)
_REMEDIES = {
    401: "Check the API key.",
    403: "Check the key's permissions.",
    404: "Check the name and base_url=.",
}


def failure(body: object, status: int | None = None, headers: Mapping[str, str] | None = None) -> ModelError:
    """Without a status, the error came inside a reply that had begun well."""
    if isinstance(body, list) and body:  # Gemini
        body = body[0]
    fields = body.get("error", body) if isinstance(body, dict) else body
    fields = fields if isinstance(fields, dict) else {"message": fields}
    code, said = f"{fields.get('code')} {fields.get('type')}", str(fields.get("message") or fields)
    fact = f"answered {status}: {said}" if status else f"failed in mid-reply: {said}"
    if _BILLING.search(code):
        return ModelError(fact)
    if _FILTER.search(code):
        return ContentFiltered(fact)
    if status == 413 or _OVERFLOW.search(f"{code} {said[:2000]}"):
        return ContextOverflow(fact)
    if status in (408, 409, 429) or (status >= 500 if status else "invalid" not in code):
        limited = status == 429 or "rate_limit" in code
        return ModelUnavailable(fact, retry_after=_wait(headers or {}), rate_limited=limited)
    return ModelError(f"{fact} {_REMEDIES.get(status or 0, '')}".strip())


def _wait(headers: Mapping[str, str]) -> float | None:
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[header]) * unit) < math.inf:
                return seconds
    return None
