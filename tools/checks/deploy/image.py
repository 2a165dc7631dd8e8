"""Lints the Dockerfile, which takes no engine, and compares what it says with the rest of the project."""

import re

from tools.rig import Failed, expect

from .sandbox import CHECKOUT, Sandbox


def find(pattern: str, file: str) -> str:
    if found := re.search(pattern, (CHECKOUT / file).read_text(), re.MULTILINE):
        return found[1]
    raise Failed(f"{file} has nothing like {pattern}")


def check(sandbox: Sandbox) -> None:
    complaints = sandbox.run("dockerfile-utils lint deploy/Dockerfile")
    expect(not complaints.strip(), complaints)
    rust = find(r'^rust-version = "(.*)"', "Cargo.toml")
    expect(find(r"^FROM rust:([\d.]+)", "deploy/Dockerfile") == rust, f"the image is not built with Rust {rust}")
    user = find(r"runAsUser: (\d+)", "deploy/helm/spanlease/templates/deployment.yaml")
    expect(find(r"^USER (\d+)", "deploy/Dockerfile") == user, f"the image's user is not the chart's, {user}")
    version = sandbox.run("spanlease --version").split()[-1]
    expect(find(r"^appVersion: (.*)", "deploy/helm/spanlease/Chart.yaml") == version, f"appVersion is not {version}")
