import json

import kube
import pytest


@pytest.fixture(scope="module")
def namespace(new_namespace):
    """Installing is slow, so the tests share a release, and leave it on the default image."""
    kube.deploy(name := new_namespace(), {})
    return name


def look(namespace):
    """The generated Secret, the RayCluster and the gateways' container."""
    selector = "--selector=app.kubernetes.io/component in (generated, ray, gateway)"
    secret, ray, gateways = kube.items(namespace, "secret,raycluster,deployment", selector)
    return secret["data"], ray, gateways["spec"]["template"]["spec"]["containers"][0]


def test_a_new_app_leaves_the_secrets_and_the_autoscaled_cluster_alone(namespace):
    name = look(namespace)[1]["metadata"]["name"]
    scaling = [{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": 7}]  # as Ray does it
    kube.kubectl(namespace, "patch", "raycluster", name, "--type=json", f"--patch={json.dumps(scaling)}")
    secret, ray, _ = look(namespace)

    kube.deploy(namespace, {"app": {"tag": "next"}})
    secret_after, ray_after, gateway = look(namespace)
    assert (secret_after, ray_after["spec"], gateway["image"]) == (secret, ray["spec"], "elenco:next")

    kube.deploy(namespace, {"workers": {"max": 5}, "state": {"shards": 3}}, "--force-conflicts")
    _, ray_after, _ = look(namespace)
    assert ray_after["metadata"]["uid"] == ray["metadata"]["uid"]
    assert [group["replicas"] for group in ray_after["spec"]["workerGroupSpecs"]] == [5, 3]


def test_a_new_image_makes_a_new_cluster_and_the_secrets_outlast_the_release(namespace):
    secret, old, _ = look(namespace)
    kube.deploy(namespace, {"image": {"tag": "next"}})
    secret_after, new, gateway = look(namespace)
    assert secret_after == secret
    assert new["metadata"]["name"] != old["metadata"]["name"]
    address = f"{new['metadata']['name']}-head-svc.{namespace}.svc:6379"
    assert {"name": "RAY_ADDRESS", "value": address} in gateway["env"]

    kube.run("helm", "uninstall", "shop", "--namespace", namespace)
    kube.deploy(namespace, {})
    assert look(namespace)[0] == secret
