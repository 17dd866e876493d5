"""Real installs. A dry run would pass a misspelt field, and a RayCluster hides its pods from admission."""

import copy
import json
import re
from pathlib import Path

import kube
import kuberay
import pytest
import yaml

from elenco.cluster.runtime.engines.ray.shard_placement import STATE_NODE_LABELS

CONFIGURATIONS = {
    "defaults": {},
    "production": yaml.safe_load(Path(__file__).with_name("production.yaml").read_text()),
    "smallest": {
        "app": {"target": "app.py:desk", "mockModel": True},
        "gateway": {"replicas": 1},
        "workers": {"min": 1, "max": 1},
        "state": {"shards": 40, "cpu": 40},
        "store": {"trial": {"storageClass": "fast"}},
        "ingress": {"host": "shop.example.com"},
        "networkPolicy": {"enabled": False},
    },
}
KINDS = "deploy,sts,job,raycluster,svc,cm,secret,pdb,netpol,ing,scrapeconfig,podmonitor,prometheusrule"


class Release:
    def __init__(self, namespace, values):
        self.namespace, self.values = namespace, values
        kube.deploy(namespace, values)
        kube.create(namespace, yaml.safe_load(kube.run("helm", "get", "hooks", "shop", "-n", namespace)))
        self.objects = kube.items(namespace, KINDS, "--selector=app.kubernetes.io/part-of=elenco")
        (self.ray,) = self.all("RayCluster")
        pods = [kuberay.head_pod(self.ray)]
        pods += [kuberay.worker_pod(self.ray, group) for group in self.ray["spec"]["workerGroupSpecs"]]
        pods += map(_pod_of, self.all("Deployment", "StatefulSet", "Job"))
        self.pods = {pod["metadata"]["labels"]["app.kubernetes.io/component"]: pod for pod in pods}

    def all(self, *kinds):
        return [each for each in self.objects if each["kind"] in kinds]

    def container(self, component):
        return self.pods[component]["spec"]["containers"][0]

    def selected(self, selector):
        def matches(pod):
            labels, expressions = pod["metadata"]["labels"], selector.get("matchExpressions", [])
            return kube.selects(selector["matchLabels"], pod) and all(
                labels[each["key"]] in each["values"] for each in expressions
            )

        return {component for component, pod in self.pods.items() if matches(pod)}

    def callers(self, component, port):
        """Whom the network policies let in: our components, or the labels of other namespaces."""
        found = set()
        for policy in self.all("NetworkPolicy"):
            for rule in (
                policy["spec"]["ingress"] if component in self.selected(policy["spec"]["podSelector"]) else ()
            ):
                if "ports" not in rule or port in [each["port"] for each in rule["ports"]]:
                    for peer in rule.get("from", [{}]):
                        match peer:
                            case {"podSelector": selector}:
                                found |= self.selected(selector)
                            case {"namespaceSelector": {"matchLabels": labels}}:
                                found |= set(labels.values())
                            case _:
                                found.add("anyone")
        return found


def _pod_of(workload):
    template = copy.deepcopy(workload["spec"]["template"])
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        name = claim["metadata"]["name"]
        template["spec"]["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
    template["metadata"]["name"] = workload["metadata"]["name"]
    return {"apiVersion": "v1", "kind": "Pod", **template}


def variables(container):
    return {each["name"]: each.get("value") for each in container["env"]}


@pytest.fixture(scope="module")
def releases(new_namespace):
    return {name: Release(new_namespace(), values) for name, values in CONFIGURATIONS.items()}


@pytest.fixture(params=CONFIGURATIONS)
def release(request, releases):
    return releases[request.param]


def test_every_pod_is_admitted_as_restricted(release):
    trial = set() if "secret" in release.values.get("store", {}) else {"postgres", "model"}
    assert set(release.pods) == {"head", "worker", "state", "gateway", "load-test"} | trial
    kube.create(release.namespace, *release.pods.values(), dry=True)


def test_a_pod_that_may_gain_privileges_is_refused(releases):
    release = releases["defaults"]
    pod = copy.deepcopy(release.pods["head"])
    del pod["spec"]["containers"][1]["securityContext"]
    with pytest.raises(kube.Refused, match=r'violates PodSecurity "restricted.*"autoscaler"'):
        kube.create(release.namespace, pod, dry=True)


def test_a_misspelt_field_inside_the_ray_cluster_is_refused(new_namespace):
    with pytest.raises(kube.Refused, match="efect"):
        kube.deploy(new_namespace(), {"workers": {"tolerations": [{"efect": "NoSchedule"}]}})


def test_services_and_budgets_select_their_own_pods(release):
    for each in release.all("Service", "PodDisruptionBudget"):
        selector, component = each["spec"]["selector"], each["metadata"]["name"].removeprefix("shop-")
        assert release.selected({"matchLabels": selector.get("matchLabels", selector)}) == {component}
        for port in each["spec"].get("ports", []):
            assert port["targetPort"] in [each["name"] for each in release.container(component)["ports"]]


def test_no_ray_container_calls_out(release):
    (config,) = [each for each in release.all("ConfigMap") if "ray_bootstrap_config.yaml" in each["data"]]
    for spec in (release.pods[name]["spec"] for name in ("head", "worker", "state", "gateway")):
        assert config["metadata"]["name"] in [
            each.get("configMap", {}).get("name") for each in spec["volumes"]
        ]
        for container in spec["containers"] + spec.get("initContainers", []):
            env, mounts = variables(container), [each["mountPath"] for each in container["volumeMounts"]]
            assert (env["RAY_USAGE_STATS_ENABLED"], env["RAY_USAGE_STATS_REPORT_URL"]) == ("0", "disabled://")
            assert f"{env['HOME']}/ray_bootstrap_config.yaml" in mounts


def test_bounds_and_grace_periods_follow_the_values(releases):
    release = releases["production"]
    assert {"--min-cpus=12", "--max-cpus=80", "--drain-timeout=120"} < set(
        release.container("gateway")["args"]
    )
    assert "--num-cpus=4" in release.container("worker")["args"][0]
    assert "--num-cpus=0" in release.container("head")["args"][0]
    assert variables(release.container("worker"))["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"] == "300"
    assert release.pods["worker"]["spec"]["terminationGracePeriodSeconds"] > 300
    assert release.pods["gateway"]["spec"]["terminationGracePeriodSeconds"] > 120 + 5


def test_shards_have_pods_that_get_no_hosts_and_that_the_autoscaler_cannot_remove(releases):
    release = releases["production"]
    group = release.ray["spec"]["workerGroupSpecs"][1]
    assert (group["replicas"], group["minReplicas"], group["maxReplicas"]) == (3, 3, 3)
    assert group["labels"] == STATE_NODE_LABELS
    assert "--num-cpus=0" in release.container("state")["args"][0]
    assert release.container("state")["resources"]["requests"]["cpu"] == "2"
    assert "--state-shards=5" in release.container("gateway")["args"]


def test_the_trial_server_has_connections_for_the_shards_of_two_versions(releases):
    script = releases["smallest"].container("postgres")["command"][-1]
    assert int(re.search(r"max_connections=(\d+)", script)[1]) > 2 * 2 * 40


def test_the_apps_settings_reach_only_the_pods_that_run_it(releases):
    release = releases["production"]
    assert release.all("Secret") == []
    assert {name for name in release.pods if "envFrom" in release.container(name)} == {"gateway", "worker"}
    for name in ("gateway", "worker"):
        assert variables(release.container(name))["REGION"] == release.values["app"]["env"]["REGION"]
        assert "OPENAI_BASE_URL" not in variables(release.container(name))


def test_who_may_call_whom(releases):
    defaults, production = releases["defaults"], releases["production"]
    ray = {"head", "worker", "state", "gateway"}
    assert defaults.callers("state", 43210) == ray  # A link's port is whichever was free.
    assert defaults.callers("head", "gcs-server") == defaults.callers("postgres", "postgres") == ray
    assert defaults.callers("gateway", "http") == ray | {"anyone"}
    assert production.callers("gateway", "http") == ray | {"load-test", "web"}
    assert production.callers("gateway", "metrics") == ray | {"watch"}


def test_alerts_watch_the_one_target_that_is_scraped(releases):
    release = releases["production"]
    scrape, rule = release.all("ScrapeConfig", "PrometheusRule")
    assert scrape["metadata"]["labels"]["release"] == rule["metadata"]["labels"]["release"] == "prometheus"
    assert scrape["spec"]["staticConfigs"] == [{"targets": [f"shop-gateway.{release.namespace}.svc:9090"]}]
    labels = {each["targetLabel"]: each["replacement"] for each in scrape["spec"]["relabelings"]}
    queries = " ".join(each["expr"] for group in rule["spec"]["groups"] for each in group["rules"])
    assert set(re.findall(r'job="(.*?)"', queries)) == {labels["job"]}


def test_the_dashboard_arrives_unchanged(releases):
    (found,) = [each for each in releases["production"].all("ConfigMap") if "elenco.json" in each["data"]]
    assert found["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert json.loads(found["data"]["elenco.json"]) == json.loads(
        (kube.CHART / "files/dashboard.json").read_text()
    )
