"""Turns the calls that the sandbox recorded into the checks that AWS would make of IAM.

One call can be many checks: a fleet is also `RunInstances` on all that it uses, `CreateTags`,
`PassRole` and calls to KMS. That mapping is our reading of AWS's documentation, not a recording.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from driver import Failure, Json, require
from stack import ACCOUNT, REGION

Tags = dict[str, str]
Context = dict[str, str | list[str]]

COORDINATOR, NODE = "CoordinatorRole", "NodeRole"
SHIFTED_RESOURCE = "arc-zonal-shift:ResourceIdentifier"
# "Requirements for Amazon EBS encryption", in the EBS User Guide, lists these and CreateGrant.
KEY_USES = [
    "Decrypt",
    "DescribeKey",
    "GenerateDataKeyWithoutPlaintext",
    "ReEncryptFrom",
    "ReEncryptTo",
]


@dataclass(frozen=True)
class Check:
    action: str
    resource: str = "*"
    context: Context = field(default_factory=dict)
    role: str = COORDINATOR


def ec2_arn(kind: str, name: str = "new") -> str:
    owner = "" if kind in ("image", "snapshot") else ACCOUNT
    return f"arn:aws:ec2:{REGION}:{owner}:{kind}/{name}"


def read_tags(entries: Json) -> Tags:
    return {tag["Key"]: tag["Value"] for tag in entries}


def specified_tags(params: Json) -> dict[str, Tags]:
    """By type of resource."""
    return {it["ResourceType"]: read_tags(it["Tag"]) for it in params.get("TagSpecification", [])}


def requested(tags: Tags) -> Context:
    context: Context = {f"aws:RequestTag/{key}": value for key, value in tags.items()}
    return {**context, "aws:TagKeys": list(tags)} if tags else {}


def carried(tags: Tags) -> Context:
    return {f"aws:ResourceTag/{key}": value for key, value in tags.items()}


def tagging(action: str, tags: dict[str, Tags]) -> Iterator[Check]:
    for kind, wanted in tags.items():
        context: Context = {**requested(wanted), "ec2:CreateAction": action}
        yield Check("ec2:CreateTags", ec2_arn(kind), context)


def key_checks(key: str) -> Iterator[Check]:
    through_ec2: Context = {"kms:ViaService": f"ec2.{REGION}.amazonaws.com"}
    yield from (Check(f"kms:{use}", key, through_ec2) for use in KEY_USES)
    yield Check("kms:CreateGrant", key, {**through_ec2, "kms:GrantIsForAWSResource": "true"})


class Account:
    """Replays calls in order, so that each sees the tags and profiles that earlier ones made."""

    def __init__(self, launched: list[tuple[str, str]]) -> None:
        # Replies are not recorded. As every fleet is filled, the order of launch tells which
        # instances each made. These are the ids and capacity types of those still unexplained.
        self.launched = launched
        self.tokens: set[str] = set()
        self.instances: dict[str, Tags] = {}
        self.templates: dict[str, Json] = {}
        self.profile_paths: dict[str, str] = {}
        self.profile_roles: dict[str, str] = {}

    def checks(self, call: Json) -> Iterator[Check]:
        service, name, params = call["service"], call["action"], call["params"]
        action = f"{service}:{name}"
        match service, name:
            case "sts", "GetCallerIdentity":
                return  # It needs no permission.
            case ("pricing", _) | ("iam", "ListInstanceProfiles"):
                yield Check(action)
            case "ec2", _ if name.startswith("Describe"):
                yield Check(action)
            case "eks", "DescribeCluster":
                yield Check(action, f"arn:aws:eks:{REGION}:{ACCOUNT}:cluster/{params['name']}")
            case "arc-zonal-shift", "GetManagedResource":
                yield Check(action, context={SHIFTED_RESOURCE: params["resourceIdentifier"]})
            case "ssm", "GetParameter":
                owner = "" if params["Name"].startswith("/aws/") else ACCOUNT
                yield Check(action, f"arn:aws:ssm:{REGION}:{owner}:parameter{params['Name']}")
            case "sqs", _:
                owner, queue = params["QueueUrl"].split("/")[-2:]
                yield Check(action, f"arn:aws:sqs:{REGION}:{owner}:{queue}")
            case "iam", "GetInstanceProfile" | "CreateInstanceProfile" | "AddRoleToInstanceProfile":
                yield from self.profile(action, params)
            case "ec2", "CreateLaunchTemplate":
                self.templates[params["LaunchTemplateName"]] = params
                tags = specified_tags(params)
                context = requested(tags.get("launch-template", {}))
                yield Check(action, ec2_arn("launch-template"), context)
                yield from tagging(name, tags)
            case "ec2", "DeleteLaunchTemplate":
                yield self.on_template(action, params["LaunchTemplateName"])
            case "ec2", "CreateFleet":
                self.note_instances(params)
                yield from self.fleet(params)
            case "ec2", "TerminateInstances" | "RebootInstances" | "StartInstances":
                for instance in params["InstanceId"]:
                    context = carried(self.instances[instance])
                    yield Check(action, ec2_arn("instance", instance), context)
            case "ec2", "CreateTags":
                added = read_tags(params["Tag"])
                for instance in params["ResourceId"]:
                    context = {**carried(self.instances[instance]), **requested(added)}
                    yield Check(action, ec2_arn("instance", instance), context)
                    self.instances[instance].update(added)
            case _:
                raise Failure(f"checks.py does not know what AWS checks for {action}; add it")

    def profile(self, action: str, params: Json) -> Iterator[Check]:
        name, tags = (
            params["InstanceProfileName"],
            read_tags(params.get("Tags", {}).get("member", [])),
        )
        if "Path" in params:
            self.profile_paths[name] = params["Path"]
        arn = f"arn:aws:iam::{ACCOUNT}:instance-profile{self.profile_paths.get(name, '/')}{name}"
        yield Check(action, arn, requested(tags))
        if tags:
            yield Check("iam:TagInstanceProfile", arn, requested(tags))
        if "RoleName" in params:
            self.profile_roles[name] = params["RoleName"]
            yield self.pass_role(name)

    def pass_role(self, profile: str) -> Check:
        role = f"arn:aws:iam::{ACCOUNT}:role/{self.profile_roles[profile]}"
        return Check("iam:PassRole", role, {"iam:PassedToService": "ec2.amazonaws.com"})

    def on_template(self, action: str, name: str) -> Check:
        tags = specified_tags(self.templates[name]).get("launch-template", {})
        return Check(action, ec2_arn("launch-template", name), carried(tags))

    def note_instances(self, params: Json) -> None:
        if params["ClientToken"] in self.tokens:
            return
        self.tokens.add(params["ClientToken"])
        target = params["TargetCapacitySpecification"]
        for _ in range(int(target["TotalTargetCapacity"])):
            require(
                self.launched and self.launched[0][1] == target["DefaultTargetCapacityType"],
                "the instances do not line up with the fleets, so their tags are unknown",
            )
            self.instances[self.launched.pop(0)[0]] = specified_tags(params).get("instance", {})

    def fleet(self, params: Json) -> Iterator[Check]:
        tags = specified_tags(params)

        def made(action: str, kind: str) -> Check:
            return Check(action, ec2_arn(kind), requested(tags.get(kind, {})))

        yield made("ec2:CreateFleet", "fleet")
        yield made("ec2:RunInstances", "network-interface")
        if params["TargetCapacitySpecification"]["DefaultTargetCapacityType"] == "spot":
            yield made("ec2:RunInstances", "spot-instances-request")
        yield from tagging("CreateFleet", tags)
        yield from tagging("RunInstances", {it: tags[it] for it in tags if it != "fleet"})
        for config in params["LaunchTemplateConfigs"]:
            name = config["LaunchTemplateSpecification"]["LaunchTemplateName"]
            data = self.templates[name]["LaunchTemplateData"]
            used = [ec2_arn("subnet", it["SubnetId"]) for it in config["Overrides"]]
            used += [ec2_arn("image", it["ImageId"]) for it in config["Overrides"]]
            if "Placement" in data:
                used.append(ec2_arn("placement-group", data["Placement"]["GroupId"]))
            for action in ("ec2:CreateFleet", "ec2:RunInstances"):
                yield from (made(action, kind) for kind in ("instance", "volume"))
                yield from (Check(action, arn) for arn in used)
                yield self.on_template(action, name)
            for holder in (data, *data.get("NetworkInterface", [])):
                for group in holder.get("SecurityGroupId", []):
                    yield Check("ec2:RunInstances", ec2_arn("security-group", group))
            yield self.pass_role(data["IamInstanceProfile"]["Name"])
            for disk in (it.get("Ebs", {}) for it in data.get("BlockDeviceMapping", [])):
                if "SnapshotId" in disk:
                    yield Check("ec2:RunInstances", ec2_arn("snapshot", disk["SnapshotId"]))
                if "KmsKeyId" in disk:
                    yield from key_checks(disk["KmsKeyId"])
