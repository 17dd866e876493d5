from hypothesis import given
from hypothesis import strategies as st

from elenco.actors.protocol import values
from elenco.actors.protocol.screening import carried_over

words = st.lists(st.sampled_from(["ana", "pays", "4111", "José", "卡", "today"]), min_size=1, max_size=8)


def carried(original, before, after):
    return values.decode(carried_over(*map(values.encode, (original, before, after))))


@given(words, words)
def test_what_a_hook_adds_never_changes_the_original(question, addition):
    text = " ".join(question)
    assert carried({"q": text}, text, " ".join([*addition, text])) == {"q": text}


@given(words)
def test_what_a_hook_removes_is_gone_from_the_original_and_the_rest_stays(question):
    text, secret = " ".join(question), question[0]
    (left,) = carried([text], f"Task: {text}", f"Task: {text.replace(secret, '*')}")
    assert left.split() == ["[removed]" if word == secret else word for word in question]
