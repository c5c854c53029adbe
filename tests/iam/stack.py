"""The CloudFormation template's roles, as they would be in the sandbox's account."""

from __future__ import annotations

import json
import re

from driver import REPOSITORY, TOOLS, Failure, Json, run

ACCOUNT, REGION, CLUSTER = "111122223333", "us-east-1", "sandbox"
TEMPLATE = REPOSITORY / "packaging/cloudformation/drover.yaml"
# cfn-lint's reader turns the short forms, such as !Ref, into the long ones.
READ = """
import json, sys
from cfnlint.decode import cfn_yaml
json.dump(cfn_yaml.load(sys.argv[1]), sys.stdout)
"""
# The sandbox's queue and role play those that the stack makes.
ATTRIBUTES = {
    "Queue.Arn": f"arn:aws:sqs:{REGION}:{ACCOUNT}:drover",
    "NodeRole.Arn": f"arn:aws:iam::{ACCOUNT}:role/node",
}


class Stack:
    def __init__(self, **parameters: str) -> None:
        self.template = json.loads(run(TOOLS / "cfn-lint/bin/python", "-c", READ, TEMPLATE))
        self.values: dict[str, Json] = {
            "AWS::AccountId": ACCOUNT,
            "AWS::NoValue": None,
            "AWS::Partition": "aws",
            "AWS::Region": REGION,
            "AWS::URLSuffix": "amazonaws.com",
        }
        given = {"ClusterName": CLUSTER, **parameters}
        for name, declared in self.template["Parameters"].items():
            text = given.get(name, declared.get("Default"))
            is_list = declared["Type"] == "CommaDelimitedList"
            self.values[name] = text.split(",") if is_list else text
            for entry in text.split(",") if is_list else [text]:
                if not re.fullmatch(declared.get("AllowedPattern", ".*"), entry):
                    raise Failure(f"the template refuses {entry!r} for {name}")

    def policies(self, role: str) -> list[Json]:
        """Those of the stack's own that the role has. AWS's managed policies are left out."""
        resources = self.template["Resources"]
        attached = resources[role]["Properties"]["ManagedPolicyArns"]
        return [
            {"name": name, "policy": self.resolve(resources[name]["Properties"]["PolicyDocument"])}
            for name in [arn["Ref"] for arn in attached if "Ref" in arn]
        ]

    def resolve(self, value: Json) -> Json:
        match value:
            case list():
                return [entry for entry in map(self.resolve, value) if entry is not None]
            case {"Ref": name}:
                return self.values[name]
            case {"Fn::GetAtt": path}:
                return ATTRIBUTES[".".join(path)]
            case {"Fn::Sub": text}:
                return re.sub(r"\$\{(.+?)\}", lambda found: self.values[found[1]], text)
            case {"Fn::If": [name, then, otherwise]}:
                holds = self.resolve(self.template["Conditions"][name])
                return self.resolve(then if holds else otherwise)
            case {"Fn::Not": [operand]}:
                return not self.resolve(operand)
            case {"Fn::Equals": [left, right]}:
                return self.resolve(left) == self.resolve(right)
            case {"Fn::Join": [separator, entries]}:
                return separator.join(self.resolve(entries))
            case {"Fn::Split": [separator, text]}:
                return self.resolve(text).split(separator)
            case dict() if any(key.startswith("Fn::") for key in value):
                raise Failure(f"stack.py cannot resolve {value}; teach it that function")
            case dict():
                return {key: self.resolve(entry) for key, entry in value.items()}
            case _:
                return value
