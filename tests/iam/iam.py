"""Runs drover in the sandbox, and asks a simulator whether the stack's policies allow its calls.

What drover sent must be allowed. The same requests, changed to reach what is not drover's, must be
denied. `make test-iam` runs this.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
from dataclasses import replace
from pathlib import Path

from checks import COORDINATOR, NODE, SHIFTED_RESOURCE, Account, Check, Context, ec2_arn, requested
from driver import (
    TOOLS,
    Failure,
    Json,
    Sandbox,
    condition,
    deployment,
    empty_folder,
    node_class,
    pool,
    require,
    run,
    say,
    start_sandbox,
    wait_for,
)
from stack import ACCOUNT, CLUSTER, REGION, Stack

KEY, SECOND_KEY, UNLISTED_KEY = (
    f"arn:aws:kms:{REGION}:{ACCOUNT}:key/00000000-0000-0000-0000-00000000000{n}" for n in (1, 2, 3)
)
# What a new key has: it leaves the decision to the account's IAM policies.
KEY_POLICY = {
    "Version": "2012-10-17",
    "Statement": [
        {
            "Effect": "Allow",
            "Principal": {"AWS": f"arn:aws:iam::{ACCOUNT}:root"},
            "Action": "kms:*",
            "Resource": "*",
        }
    ],
}
# IAM's limit on a managed policy, without white space.
LONGEST_POLICY = 6144
# Changes that the coordinator may make and that the story need not show, each with the reason.
NOT_PROVOKED = {
    "ec2:DeleteTags": "only an uninstall makes it, so that call is made up",
    "iam:DeleteInstanceProfile": "a profile must be unused for 30 minutes, so that call is made up",
    "iam:RemoveRoleFromInstanceProfile": "the same",
    "ec2:DeleteLaunchTemplate": "a template must be unused for 30 minutes, so that call is made up",
    "sqs:ChangeMessageVisibility": "it hands back only a message that it cannot settle yet",
}
UNMAKING = ("iam:RemoveRoleFromInstanceProfile", "iam:DeleteInstanceProfile")


def tell_story(sandbox: Sandbox) -> None:
    def wait_for_call(action: str) -> None:
        wait_for(action, lambda: any(call["action"] == action for call in sandbox.calls()))

    def node_of(app: str) -> str:
        pods = wait_for(f"the pod {app} to run", lambda: sandbox.running_pods(app))
        return str(pods[0]["spec"]["nodeName"])

    def has_deleted_a_message() -> bool:
        """Agents read the queue too, and may win any one message."""
        sandbox.command("inject", "message", "{}")
        return any(it["action"] == "DeleteMessage" and not it["instance"] for it in sandbox.calls())

    agent = {"settings": {"health": {"interval": "1s"}}}
    disk = {"volumeSize": "40Gi", "volumeType": "gp3", "encrypted": True, "kmsKeyID": KEY}
    sandbox.apply(
        node_class("plain", "al2023@latest", agent=agent),
        node_class(
            "tuned",
            "al2023@latest",
            tags={"team": "platform"},
            associatePublicIPAddress=False,
            placementGroupSelector={"name": "partition"},
            blockDeviceMappings=[{"deviceName": "/dev/xvda", "ebs": disk}],
        ),
        pool("spot", "tuned", "spot", ["m5.large", "m6i.large"]),
        pool("warm", "plain", "on-demand", ["m5.large"], warmPool={"minSize": 1}),
        pool("gpu", "plain", "on-demand", ["g4dn.xlarge"]),
        deployment("spot", {"cpu": "1"}),
        deployment("gpu", {"nvidia.com/gpu": "1"}),
    )
    wait_for("a message to be deleted by the coordinator", has_deleted_a_message)
    spot, gpu = node_of("spot"), node_of("gpu")
    say("a spot node and an on-demand node run")

    wait_for(
        "the warm pool to fill",
        lambda: any(
            condition(it, "WarmPoolReady") == "True" for it in sandbox.get("nodepools.drover.dev")
        ),
    )
    sandbox.apply(deployment("warm", {"cpu": "1"}))
    node_of("warm")
    wait_for_call("CreateTags")
    say("a warm instance has become a node")

    sandbox.command("inject", "gpu", gpu)
    wait_for_call("RebootInstances")
    say("a node with a bad GPU has been rebooted")

    sandbox.command("inject", "spot", spot, "--via", "queue")
    wait_for("the spot node's pod to move", lambda: node_of("spot") != spot)
    say("a spot node has been replaced after its notice")

    sandbox.kubectl("delete", "deployments", "--all")
    wait_for("the empty nodes to go", lambda: not sandbox.claims())
    sandbox.kubectl("delete", "deployments", "--all")
    sandbox.kubectl("delete", "nodepools.drover.dev", "--all", "--wait=false")
    wait_for(
        "the warm instance to go", lambda: all(it[2] == "terminated" for it in instances(sandbox))
    )
    say("every instance has been terminated")


def instances(sandbox: Sandbox) -> list[tuple[str, str, str]]:
    """The id, capacity type and state of each, in the order of launch."""
    return re.findall(
        r"^  (i-\w+) \(\S+, (\S+), .*, (\S+)\)$", sandbox.command("show"), re.MULTILINE
    )


def must_be_denied(allowed: list[Check]) -> list[tuple[str, Check]]:
    """Each is an allowed check with one thing changed, so that thing is why it is denied."""

    def seen(action: str, resource: str = "", role: str = COORDINATOR) -> Check:
        for check in allowed:
            if (check.action, check.role) == (action, role) and resource in check.resource:
                return check
        raise Failure(f"the story made no {action} on {resource or 'anything'} as {role}")

    def changed(check: Check, context: Context) -> Check:
        return replace(check, context={**check.context, **context})

    def without(check: Check, key: str) -> Check:
        return replace(check, context={k: v for k, v in check.context.items() if k != key})

    has, asks = "aws:ResourceTag/drover.dev/cluster", "aws:RequestTag/drover.dev/cluster"
    terminate, retag = seen("ec2:TerminateInstances"), seen("ec2:CreateTags", "instance/i-")
    untag = seen("ec2:DeleteTags")
    tagged = [
        *((has, seen(f"ec2:{it}Instances")) for it in ("Terminate", "Reboot", "Start")),
        (has, seen("ec2:DeleteLaunchTemplate")),
        (has, retag),
        (has, untag),
        (asks, seen("ec2:CreateFleet", "fleet/")),
        (asks, seen("ec2:RunInstances", "instance/")),
        (asks, seen("ec2:RunInstances", "volume/")),
        (asks, seen("ec2:CreateLaunchTemplate")),
    ]
    own_tag, iam = requested({"drover.dev/cluster": CLUSTER}), f"arn:aws:iam::{ACCOUNT}"
    decrypt, grant, passing = seen("kms:Decrypt"), seen("kms:CreateGrant"), seen("iam:PassRole")
    other_cluster = f"arn:aws:eks:{REGION}:{ACCOUNT}:cluster/other"
    other_queue = f"arn:aws:sqs:{REGION}:{ACCOUNT}:other"
    return [
        *(("without the cluster's tag", without(check, key)) for key, check in tagged),
        *(("with another cluster's tag", changed(check, {key: "other"})) for key, check in tagged),
        ("to adopt a foreign instance", replace(retag, context=own_tag)),
        ("for a tag other than the warm pool's", changed(retag, requested({"team": "other"}))),
        (
            "in another region",
            replace(terminate, resource=terminate.resource.replace(REGION, "eu-west-1")),
        ),
        (
            "in another region",
            changed(seen("ec2:DescribeInstances"), {"aws:RequestedRegion": "eu-west-1"}),
        ),
        ("for a tag other than the cluster's", changed(untag, {"aws:TagKeys": ["team"]})),
        (
            "for another cluster",
            changed(seen("arc-zonal-shift:GetManagedResource"), {SHIFTED_RESOURCE: other_cluster}),
        ),
        ("for every tag", without(untag, "aws:TagKeys")),
        ("on a security group", replace(retag, resource=ec2_arn("security-group"))),
        ("after creation", without(seen("ec2:CreateTags", "volume/"), "ec2:CreateAction")),
        ("for another role", replace(passing, resource=f"{iam}:role/admin")),
        ("to another service", changed(passing, {"iam:PassedToService": "lambda.amazonaws.com"})),
        *(
            (
                "for a foreign profile",
                replace(seen(action), resource=f"{iam}:instance-profile/{it}"),
            )
            for action in ("iam:CreateInstanceProfile", "iam:AddRoleToInstanceProfile", *UNMAKING)
            for it in ("admin", f"drover/{REGION}/other/nodes")
        ),
        (
            "for a parameter that is no image's",
            replace(
                seen("ssm:GetParameter"),
                resource=f"arn:aws:ssm:{REGION}:{ACCOUNT}:parameter/database/password",
            ),
        ),
        *(
            ("on another queue", replace(seen("sqs:ReceiveMessage", role=it), resource=other_queue))
            for it in (COORDINATOR, NODE)
        ),
        (
            "to forge a notice",
            replace(seen("sqs:ReceiveMessage", role=NODE), action="sqs:SendMessage"),
        ),
        *(("as a node", replace(it, role=NODE)) for it in (terminate, retag, decrypt)),
        *(("with an unlisted key", replace(it, resource=UNLISTED_KEY)) for it in (decrypt, grant)),
        *(("not through EC2", without(it, "kms:ViaService")) for it in (decrypt, grant)),
        *(
            ("through S3", changed(it, {"kms:ViaService": f"s3.{REGION}.amazonaws.com"}))
            for it in (decrypt, grant)
        ),
        ("for no AWS resource", changed(grant, {"kms:GrantIsForAWSResource": "false"})),
    ]


def simulate(stack: Stack, checks: list[Check]) -> list[str]:
    policies = {role: stack.policies(role) for role in (COORDINATOR, NODE)}
    simulations = [
        {
            "request": {
                "principal": f"arn:aws:iam::{ACCOUNT}:role/{check.role}",
                "action": check.action,
                "resource": {"resource": check.resource, "accountId": ACCOUNT},
                "contextVariables": {"aws:RequestedRegion": REGION, **check.context},
            },
            "identityPolicies": policies[check.role],
            "resourcePolicy": KEY_POLICY if check.action.startswith("kms:") else None,
            "serviceControlPolicies": [],
            "resourceControlPolicies": [],
        }
        for check in checks
    ]
    script = Path(__file__).with_name("simulate.cjs")
    return list(
        json.loads(run("node", script, TOOLS / "iam-simulate", stdin=json.dumps(simulations)))
    )


def wrong_verdicts(stack: Stack, wanted: str, cases: list[tuple[str, Check]]) -> list[str]:
    verdicts = simulate(stack, [check for _, check in cases])
    # One example of each fault is enough.
    wrong = {
        f"{check.action} {why} is {verdict}, and must be {wanted}": check
        for (why, check), verdict in zip(cases, verdicts, strict=True)
        if verdict != wanted
    }
    return [f"{fault}\n    {check}" for fault, check in wrong.items()]


def policy_faults(stack: Stack, seen: list[Check]) -> list[str]:
    faults, granted = [], set[str]()
    for attached in stack.policies(COORDINATOR):
        if len(json.dumps(attached["policy"], separators=(",", ":"))) > LONGEST_POLICY:
            faults.append(f"{attached['name']} is longer than IAM takes")
        granted.update(it for rule in attached["policy"]["Statement"] for it in rule["Action"])
    changes = {action for action in granted if not re.search(":(Describe|Get|List)", action)}
    unseen = changes - {check.action for check in seen if check.role == COORDINATOR}
    for action in sorted(unseen - NOT_PROVOKED.keys()):
        faults.append(f"{action} is granted and never seen; provoke it, or add it to NOT_PROVOKED")
    for action in sorted(NOT_PROVOKED.keys() - granted):
        faults.append(f"{action} is in NOT_PROVOKED, and is not granted")
    for action in sorted(unseen & NOT_PROVOKED.keys()):
        say(f"not seen: {action}: {NOT_PROVOKED[action]}")
    return faults


def judge(calls: list[Json], launched: list[tuple[str, str]]) -> None:
    account = Account(launched)
    every = [
        replace(check, role=NODE if call["instance"] else COORDINATOR)
        for call in calls
        for check in account.checks(call)
    ]
    seen = list({repr(check): check for check in every}.values())
    say(f"{len(calls)} calls come to {len(seen)} different checks")
    stack = Stack(KmsKeyArns=f"{SECOND_KEY},{KEY}")
    faults = policy_faults(stack, seen)
    seen += [account.on_template("ec2:DeleteLaunchTemplate", name) for name in account.templates]
    first = {check.action: check for check in reversed(seen)}
    seen += [replace(first["iam:AddRoleToInstanceProfile"], action=it) for it in UNMAKING]
    ended = first["ec2:TerminateInstances"]
    untagged: Context = {**ended.context, "aws:TagKeys": ["drover.dev/cluster"]}
    seen.append(replace(ended, action="ec2:DeleteTags", context=untagged))
    faults += wrong_verdicts(stack, "Allowed", [("as sent", check) for check in seen])
    denied = must_be_denied(seen)
    faults += wrong_verdicts(stack, "ImplicitlyDenied", denied)
    say(f"{len(denied)} checks reach for what is not drover's")

    # With its default parameters, the stack differs in the keys alone.
    stack, why = Stack(), "without KmsKeyArns"
    keys = [(why, check) for check in seen if check.action.startswith("kms:")]
    others = [(why, check) for check in seen if not check.action.startswith("kms:")]
    faults += wrong_verdicts(stack, "ImplicitlyDenied", keys)
    faults += wrong_verdicts(stack, "Allowed", others)
    require(not faults, "\n  ".join(["the policies do not fit:", *faults]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the folder of drover's binaries")
    binaries, folder = parser.parse_args().binaries.absolute(), empty_folder("test-iam")
    with start_sandbox(binaries, folder) as sandbox:
        tell_story(sandbox)
        calls, launched = sandbox.calls(), [it[:2] for it in instances(sandbox)]
    (folder / "story.json").write_text(json.dumps({"calls": calls, "launched": launched}, indent=1))
    judge(calls, launched)
    say("passed")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"test-iam: {failure}")
