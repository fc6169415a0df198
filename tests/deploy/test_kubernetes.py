"""The Kubernetes example, as far as it can be tried without a cluster."""

import os
import subprocess

import yaml

from support import ROOT

POD = next(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))["spec"]["template"]["spec"]


def test_the_server_stays_for_as_long_as_the_proxy_answers(write, tmp_path):
    """The kubelet runs a hook's command as it stands: unlike a container's, it needs no `$$` for a `$`."""
    answers_twice = 'echo "$@" >>asked; [ "$(wc -l <asked)" -le 2 ]'
    for name, script in ("curl", answers_twice), ("sleep", ""):
        os.chmod(write(name, f"#!/bin/sh\n{script}\n"), 0o755)
    hook = POD["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    subprocess.run(hook, cwd=tmp_path, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, check=True)
    assert (tmp_path / "asked").read_text().count(":8400/thinkproxy/live") == 3
