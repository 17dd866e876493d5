"""helm and kubectl, against an API server that exists only for these checks."""

import json
import subprocess
from pathlib import Path

CHART = Path(__file__).parents[1] / "elenco"


class Refused(Exception):
    pass


def run(*command, given=None):
    done = subprocess.run(command, input=json.dumps(given), capture_output=True, text=True)
    if done.returncode:
        raise Refused(done.stderr)
    return done.stdout


def kubectl(namespace, *arguments, given=None):
    return run("kubectl", "--namespace", namespace, *arguments, given=given)


def items(namespace, *query):
    return json.loads(kubectl(namespace, "get", *query, "--output=json"))["items"]


def create(namespace, *objects, dry=False):
    options = ["--filename=-", "--validate=strict", f"--dry-run={'server' if dry else 'none'}"]
    kubectl(namespace, "create", *options, given={"apiVersion": "v1", "kind": "List", "items": objects})


def deploy(namespace, values, *options):
    """Install or upgrade the release `shop`."""
    command = ["helm", "upgrade", "--install", "shop", CHART, "--namespace", namespace, "--values=-"]
    run(*command, *options, given=values)


def require_scratch_server():
    if items("default", "nodes"):
        raise Refused("this cluster has nodes, so it is a real one. Point KUBECONFIG at a bare API server.")


def restricted_namespace(name):
    metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    create(name, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    return name


def selects(labels, pod):
    return labels.items() <= pod["metadata"].get("labels", {}).items()
