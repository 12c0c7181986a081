"""`action.yml`: linted by actionlint, and its scripts run as a runner runs them."""

import platform
import re
import shutil
from pathlib import Path

import yaml
from gate_support import CHECKOUT, IN_PLACE, LOAD, RENAME, call, program

ACTION = yaml.safe_load((CHECKOUT / "action.yml").read_text())


def test_actionlint_accepts_the_action_and_the_workflows_of_the_manual() -> None:
    actionlint = program("actionlint")
    call("git", "init", "-q")
    workflows = Path(".github/workflows")
    workflows.mkdir(parents=True)
    shutil.copy(CHECKOUT / ".github/workflows/release.yml", workflows)
    Path(".savecheck").mkdir()
    shutil.copy(CHECKOUT / "action.yml", ".savecheck")
    examples = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/gating.md").read_text(), re.S)
    assert examples
    for number, example in enumerate(examples):
        (workflows / f"manual-{number}.yml").write_text(example)
    # actionlint reads an action's inputs and outputs, but looks into steps only in a workflow.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"], "outputs": outputs}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    (workflows / "steps.yml").write_text(yaml.safe_dump(steps))
    call(actionlint)

    (workflows / "typo.yml").write_text(examples[0].replace("args:", "arg:"))
    assert 'input "arg" is not defined' in call(actionlint, status=1)


def run_action(status: int, **given: str) -> str:
    """Gives the job's summary."""
    inputs = {name: given.get(name, spec.get("default")) for name, spec in ACTION["inputs"].items()}
    runner = {"RUNNER_TEMP": ".", "GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": "summary"}
    for file in ["output", "summary"]:
        Path(file).write_text("")
    for step in (step for step in ACTION["runs"]["steps"] if "run" in step):
        env = {
            name: re.sub(r"\$\{\{ inputs\.(\w+) \}\}", lambda use: inputs[use[1]], value)
            for name, value in step.get("env", {}).items()
        }
        expected = status if step.get("id") == "judge" else 0
        call("bash", "-eo", "pipefail", "-c", step["run"], status=expected, **runner, **env)
    assert Path("output").read_text() == f"status={status}\n"
    return Path("summary").read_text()


def test_the_action_gates_and_writes_the_summary() -> None:
    def args(save: str) -> str:
        return f"--save '{save}'\n--load '{LOAD}' --faults kill"

    assert "overwritten in place" in run_action(1, args=args(IN_PLACE), out="old one")
    assert "Known from the baseline" in run_action(0, args=args(IN_PLACE), baseline="old one")
    assert "PASS" in run_action(0, args=args(RENAME))
    assert run_action(2, args="$(touch pwned); touch pwned") == ""
    assert not Path("pwned").exists()


def test_the_action_installs_a_released_binary_only_if_its_checksum_is_right(tmp_path) -> None:
    archive = f"savecheck-{platform.machine()}-linux.tar.gz"
    Path("savecheck").write_text("released")
    call("sh", "-c", f"tar -czf {archive} savecheck && sha256sum {archive} > SHA256SUMS")

    def install(temp: str, status: int) -> str:
        runner = {"RUNNER_TEMP": temp, "GITHUB_PATH": "path", "PATH": "/usr/bin:/bin"}
        script = ["bash", "-eo", "pipefail", "-c", ACTION["runs"]["steps"][0]["run"]]
        return call(*script, status=status, RELEASE=tmp_path.as_uri(), **runner)

    install("good", 0)
    assert Path(Path("path").read_text().strip(), "savecheck").read_text() == "released"
    call("tar", "-czf", archive, "path")
    assert "FAILED" in install("bad", 1)
    assert not Path("bad/savecheck/bin/savecheck").exists()
