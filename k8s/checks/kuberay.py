"""Stands in for the KubeRay 1.7 operator: the objects that it makes of a RayCluster like the chart's."""

import copy

BASH = ["/bin/bash", "-c", "--"]
AGENT_PORT = 52365
SHARED = {"name": "ray-logs", "mountPath": "/tmp/ray"}


def head_pod(cluster):
    spec, name = cluster["spec"], cluster["metadata"]["name"]
    options = {"head": None, "no-monitor": None, "dashboard-host": "0.0.0.0"}
    variables = {"RAY_ADDRESS": "127.0.0.1:6379", "RAY_enable_autoscaler_v2": "true"}
    if redis := spec.get("gcsFaultToleranceOptions"):
        variables |= {
            "RAY_REDIS_ADDRESS": redis["redisAddress"],
            "RAY_external_storage_namespace": cluster["metadata"]["uid"],
        }
        if "redisPassword" in redis:
            options["redis-password"] = "$REDIS_PASSWORD"
            variables["REDIS_PASSWORD"] = redis["redisPassword"]
    pod = _pod(cluster, spec["headGroupSpec"], "head", options, variables)
    pod["spec"]["serviceAccountName"] = name
    pod["spec"]["volumes"].append({"name": SHARED["name"], "emptyDir": {}})
    ray, chosen = pod["spec"]["containers"][0], spec["autoscalerOptions"]
    ray["volumeMounts"].append(SHARED)
    namespace = cluster["metadata"]["namespace"]
    own = {"RAY_HEAD_POD_NAME": _field("metadata.name"), "KUBERAY_CRD_VER": "v1"}
    own |= {"RAY_CLUSTER_NAME": name, "RAY_CLUSTER_NAMESPACE": namespace}
    autoscaler = {
        "name": "autoscaler",
        "image": ray["image"],
        "env": _env(own | _token(cluster)) + chosen["env"],
        "volumeMounts": [*chosen["volumeMounts"], SHARED],
    } | {key: chosen[key] for key in ("securityContext", "resources", "command", "args")}
    pod["spec"]["containers"].append(autoscaler)
    return pod


def worker_pod(cluster, group):
    metadata = cluster["metadata"]
    head = f"{metadata['name']}-head-svc.{metadata['namespace']}.svc.cluster.local:6379"
    pod = _pod(cluster, group, "worker", {"address": head}, {"RAY_ADDRESS": head})
    ray = pod["spec"]["containers"][0]
    wait = f"until ray health-check --address {head} &>/dev/null; do sleep 5; done"
    pod["spec"]["initContainers"] = [
        {key: ray[key] for key in ("image", "securityContext", "env", "volumeMounts", "command")}
        | {"name": "wait-gcs-ready", "args": [wait]}
    ]
    return pod


def companions(cluster):
    """The head's Service, which has no address of its own, and what its autoscaler may do."""
    name = cluster["metadata"]["name"]
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": _metadata(cluster, name=name)}
    rules = [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "patch"]},
        {"apiGroups": ["ray.io"], "resources": ["rayclusters"], "verbs": ["get", "patch"]},
    ]
    account = {"kind": "ServiceAccount", "name": name}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}
    service = {"clusterIP": "None", "selector": {"ray.io/cluster": name, "ray.io/node-type": "head"}}
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": rbac["metadata"]},
        rbac | {"kind": "Role", "rules": rules},
        rbac | {"kind": "RoleBinding", "roleRef": role, "subjects": [account]},
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": _metadata(cluster, name=f"{name}-head-svc"),
            "spec": service,
        },
    ]


def changes(cluster, pods):
    """The pods to create, and the names of those to delete."""
    ours = [
        pod for pod in pods if pod["metadata"]["labels"].get("ray.io/cluster") == cluster["metadata"]["name"]
    ]
    groups = cluster["spec"]["workerGroupSpecs"]
    unwanted = [
        name for each in groups for name in each.get("scaleStrategy", {}).get("workersToDelete") or []
    ]
    doomed = [
        pod["metadata"]["name"]
        for pod in ours
        if "deletionTimestamp" not in pod["metadata"]
        and (pod["metadata"]["name"] in unwanted or _ray_has_ended(pod))
    ]
    present = [pod["metadata"]["labels"]["ray.io/group"] for pod in ours]
    wanted = [] if "headgroup" in present else [head_pod(cluster)]
    for group in groups:
        wanted += [worker_pod(cluster, group)] * (group["replicas"] - present.count(group["groupName"]))
    return wanted, doomed


def _ray_has_ended(pod):
    statuses = pod["status"].get("containerStatuses", [])
    return any(each["name"] == "ray" and "terminated" in each["state"] for each in statuses)


def _pod(cluster, group, kind, options, variables):
    name, template = cluster["metadata"]["name"], copy.deepcopy(group["template"])
    labels = {
        "ray.io/cluster": name,
        "ray.io/node-type": kind,
        "ray.io/group": group.get("groupName", "headgroup"),
    }
    ray = template["spec"]["containers"][0]
    options = (
        options
        | group["rayStartParams"]
        | {
            "block": None,
            "metrics-export-port": 8080,
            "dashboard-agent-listen-port": AGENT_PORT,
            "memory": int(ray["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30,
        }
    )
    if ray_labels := group.get("labels"):
        options["labels"] = ",".join(f"{key}={value}" for key, value in ray_labels.items())
    flags = " ".join(f"--{key}" if value is None else f"--{key}={value}" for key, value in options.items())
    identity = {
        "RAY_CLUSTER_NAME": name,
        "RAY_CLOUD_INSTANCE_ID": _field("metadata.name"),
        "RAY_NODE_TYPE_NAME": labels["ray.io/group"],
        "RAY_USAGE_STATS_KUBERAY_IN_USE": "1",
    }
    probe = {"httpGet": {"path": "/api/healthz", "port": AGENT_PORT}, "periodSeconds": 5, "timeoutSeconds": 2}
    ray |= {
        "command": BASH,
        "args": [f"ulimit -n 65536; ray start {flags}"],
        "env": ray["env"] + _env(identity | variables | _token(cluster)),
        "readinessProbe": probe | {"initialDelaySeconds": 10, "failureThreshold": 10},
        "livenessProbe": probe | {"initialDelaySeconds": 30, "failureThreshold": 120},
    }
    metadata = _metadata(
        cluster,
        generateName=f"{name}-{group.get('groupName', kind)}-",
        labels=template["metadata"]["labels"] | labels,
    )
    spec = template["spec"] | {"restartPolicy": "Never"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | metadata, "spec": spec}


def _metadata(cluster, **fields):
    owner = {key: cluster[key] for key in ("apiVersion", "kind")}
    return fields | {"ownerReferences": [owner | {key: cluster["metadata"][key] for key in ("name", "uid")}]}


def _token(cluster):
    source = {"name": cluster["spec"]["authOptions"]["secretName"], "key": "auth_token"}
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": {"valueFrom": {"secretKeyRef": source}}}


def _field(path):
    return {"valueFrom": {"fieldRef": {"fieldPath": path}}}


def _env(variables):
    return [
        {"name": name} | ({"value": value} if isinstance(value, str) else value)
        for name, value in variables.items()
    ]
