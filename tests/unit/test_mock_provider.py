"""The simulated model's latency, errors and quota."""

import statistics

import aiohttp
import pytest

import elenco as e
from elenco.cluster.devtools.mock_model import provider
from elenco.cluster.devtools.mock_model.profile import Profile
from elenco.cluster.devtools.mock_model.provider import Provider
from elenco.cluster.devtools.mock_model.rules import decide
from elenco.cluster.devtools.mock_model.server import serving


def fates(bodies, **profile):
    model = Provider(Profile(**profile))
    return [model.admit(body, 10, 0) for body in bodies]


def test_latency_and_errors_follow_the_profile_even_for_one_request_repeated():
    drawn = fates([b"same"] * 10_000, latency=0.2, latency_p99=1, error_rate=0.1)
    cuts = statistics.quantiles([admission.first_token for admission in drawn if not admission.fails], n=100)
    assert (cuts[49], cuts[98]) == pytest.approx((0.2, 1), rel=0.08)
    assert sum(admission.fails for admission in drawn) == pytest.approx(1000, rel=0.1)


def test_the_seed_decides_a_requests_fate_and_the_order_does_not():
    bodies, profile = [b"%d" % n for n in range(50)], {"latency": 1, "latency_p99": 3, "error_rate": 0.3}
    assert (
        fates(bodies, **profile) == fates(bodies[::-1], **profile)[::-1] != fates(bodies, seed=1, **profile)
    )


def test_its_memory_of_requests_is_bounded(monkeypatch):
    monkeypatch.setattr(provider, "MAX_REMEMBERED_REQUESTS", 2)
    first, *_, again = fates([b"a", b"b", b"c", b"a"], latency=1, latency_p99=3)
    assert first == again


@pytest.mark.parametrize("quota", [{"quota_rpm": 600}, {"quota_tpm": 6_000}])
def test_a_quota_admits_its_rate(quota):
    model = Provider(Profile(**quota))
    admitted = sum(not model.admit(b"", 10, tick / 100).retry_after for tick in range(6_000))
    assert 600 <= admitted <= 612


def test_an_answer_has_the_length_asked_for():
    for said in ("short", "long " * 100):
        answer = decide(e.Prompt([e.Message("user", said)]), Profile(reply_tokens=9)).content
        assert answer.startswith("[simulated] ") and len(answer.split()) == 9


async def test_the_server_refuses_with_retry_after_and_counts_what_it_did():
    body = {"messages": [{"role": "user", "content": "hi"}]}
    profile = Profile(quota_rpm=1, reply_tokens=10, tokens_per_second=1_000, latency=0.01)
    async with serving(profile) as url, aiohttp.ClientSession() as http:
        streamed = await (await http.post(f"{url}/chat/completions", json=body | {"stream": True})).text()
        refused = await http.post(f"{url}/chat/completions", json=body)
        stats = await (await http.get(f"{url}/stats")).json()
    assert streamed.count('"content"') == 10 and streamed.endswith("data: [DONE]\n\n")
    assert refused.status == 429 and 0 < int(refused.headers["Retry-After"]) <= 60
    assert (stats["requests"], stats["answered"], stats["rate_limited"]) == (2, 1, 1)
    assert stats["planned_seconds"] == pytest.approx(0.02)
