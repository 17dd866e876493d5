import itertools

import kube
import pytest

_numbers = itertools.count()


def _definition(kind, version):
    """The Prometheus operator's kinds, without their schemas."""
    plural, anything = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": anything}}
            ],
        },
    }


@pytest.fixture(scope="session")
def new_namespace():
    kube.require_scratch_server()
    kinds = {"ScrapeConfig": "v1alpha1", "PodMonitor": "v1", "PrometheusRule": "v1"}
    kube.create("default", *itertools.starmap(_definition, kinds.items()))
    kube.kubectl("default", "wait", "--for=condition=Established", "crd", "--all")
    return lambda: kube.restricted_namespace(f"check-{next(_numbers)}")
