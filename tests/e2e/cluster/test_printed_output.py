import logging

from ray._private import worker

from elenco.cluster.runtime.engines.ray.output import relay


def test_rays_notices_are_logged_but_not_the_empty_ones_of_a_lost_head(caplog):
    with caplog.at_level(logging.INFO, "elenco.ray"), relay.printing():
        worker.print_to_stdstream({"pid": "", "lines": [], "is_err": False}, False)
        worker.print_to_stdstream({"pid": "raylet", "lines": ["disk is full"], "is_err": True}, False)
    assert caplog.messages == ["raylet: disk is full"]


def test_a_ray_without_the_printer_that_we_replace_is_left_alone(monkeypatch):
    monkeypatch.delattr(worker, "print_to_stdstream")
    with relay.printing():
        assert not relay.active
    assert not hasattr(worker, "print_to_stdstream")
