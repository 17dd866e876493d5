"""What a server's error means. Each server words these in its own way."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from elenco.actors.errors import ContentFiltered, ContextOverflow, ModelError, ModelUnavailable

_BILLING = re.compile(r"insufficient_quota|credit_balance_exhausted|spend_limit_exceeded")
_FILTER = re.compile(r"content_filter|content_policy|bio_policy|policy_violation")
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|context (length|size|window)|maximum (model|prompt) length"
    r"|(prompt|input) is too long|input token count.*exceeds|request too large",
    re.IGNORECASE,
)
#: Inside a reply there is no status to tell these from a passing failure.
_LASTING = re.compile(r"invalid|image|mismatch|\b4(?!08|09|29)\d\d\b")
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
    if status in (408, 409, 429) or (status >= 500 if status else not _LASTING.search(code)):
        limited = status == 429 or "rate_limit" in code
        return ModelUnavailable(fact, retry_after=_wait(headers or {}), rate_limited=limited)
    return ModelError(f"{fact} {_REMEDIES.get(status or 0, '')}".strip())


def _wait(headers: Mapping[str, str]) -> float | None:
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[header]) * unit) < math.inf:
                return seconds
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
