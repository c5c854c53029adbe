//! The Terraform module, against the CloudFormation template and against moto.

use std::fs;

use anyhow::{Context, Result, ensure};
use drover_sandbox::{Moto, third_party};
use regex::{Captures, Regex};
use serde_json::{Map, Value, json};

use crate::{in_repository, output, read, tool};

const SHARED: &str = "packaging/terraform/shared.json.tftpl";

/// The template's policies and event patterns, with its references as `templatefile` spells them.
fn shared() -> Result<String> {
    let template = read("packaging/cloudformation/drover.yaml")?;
    let references = Regex::new(r"!(?:Ref|GetAtt) ([\w:.]+)")?;
    let template = references
        .replace_all(&template, |it: &Captures| format!("\"${{{}}}\"", it[1].replace('.', "")));
    let template = Regex::new(r"![A-Z]\w+")?.replace_all(&template, "").replace("${AWS::", "${");
    let (template, mut shared) = (serde_saphyr::from_str::<Value>(&template)?, Map::new());
    for name in [
        "CoordinatorPolicy",
        "CommandsPolicy",
        "NodePolicy",
        "CniIpv6Policy",
        "WarningRule",
        "StateRule",
        "HealthRule",
    ] {
        let properties = &template["Resources"][name]["Properties"];
        let mut part =
            properties.get("PolicyDocument").unwrap_or(&properties["EventPattern"]).clone();
        for statement in
            part.get_mut("Statement").and_then(Value::as_array_mut).into_iter().flatten()
        {
            // An `!If` is a list, whose second entry is the statement.
            *statement = statement.get(1).unwrap_or(statement).clone();
            if statement["Sid"] == "PassNodeRoles" {
                statement["Resource"] = "${NodeRoleArns}".into();
            }
        }
        shared.insert(name.to_owned(), part);
    }
    let lists = Regex::new(r#""(\$\{\w+Arns\})""#)?;
    Ok(lists.replace_all(&format!("{:#}\n", Value::Object(shared)), "$1").into_owned())
}

#[test]
fn the_module_has_the_templates_permissions_and_events() -> Result<()> {
    if std::env::var_os("DROVER_REGENERATE").is_some() {
        fs::write(in_repository(SHARED), shared()?)?;
    }
    ensure!(
        read(SHARED)? == shared()?,
        "{SHARED} is stale; run this test with DROVER_REGENERATE=1"
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs make test-root, which fetches OpenTofu"]
async fn the_module_is_applied_and_destroyed() -> Result<()> {
    let (moto, folder) = (Moto::start().await?, tempfile::tempdir()?);
    let key = "arn:aws:kms:us-east-1:123456789012:key/1";
    let module = |name: &str| json!({"source": in_repository("packaging/terraform"), "cluster_name": name, "eks": "${var.eks}", "node_security_group_id": format!("${{aws_security_group.{name}.id}}")});
    let mut other = module("other");
    other["cluster_ip_family"] = "ipv6".into();
    other["kms_key_arns"] = json!([key]);
    other["irsa"] = json!({"oidc_provider": "oidc.example", "oidc_provider_arn": "arn:aws:iam::123456789012:oidc-provider/oidc.example"});
    let root = json!({
        "variable": {"eks": {"default": false}},
        "resource": {"aws_security_group": {"plain": {}, "other": {}}},
        "module": {"plain": module("plain"), "other": other},
    });
    fs::write(folder.path().join("main.tf.json"), root.to_string())?;
    // The one provider is below its host, namespace, name, version and platform.
    let mut provider = third_party("terraform", "tofu")?.with_file_name("../plugins");
    for _ in 0..5 {
        provider = fs::read_dir(&provider)?.next().context("the AWS provider is missing")??.path();
    }
    let settings = folder.path().join("tofu.rc");
    let overrides = format!("dev_overrides {{\n\"hashicorp/aws\" = {}\n}}", json!(provider));
    fs::write(&settings, format!("provider_installation {{\n{overrides}\n}}\n"))?;
    let tofu = |arguments: &str| {
        let mut command = tool("terraform", "tofu")?;
        command
            .current_dir(folder.path())
            .args(arguments.split(' '))
            .env("AWS_ENDPOINT_URL", moto.url())
            .env("AWS_REGION", "us-east-1");
        output(command.env("TF_CLI_CONFIG_FILE", &settings))
    };
    tofu("get")?;
    tofu("apply -auto-approve")?;
    let state: Value = serde_json::from_str(&tofu("show -json")?)?;
    let modules =
        state["values"]["root_module"]["child_modules"].as_array().context("no modules")?;
    for module in modules {
        let (is_other, text) = (module["address"] == "module.other", module.to_string());
        for words in [key, "AssignIpv6Addresses", "AssumeRoleWithWebIdentity"] {
            assert_eq!(text.contains(words), is_other, "{words}");
        }
        assert!(
            ["ec2:CreateFleet", "7443", "Rebalance"].iter().all(|it| text.contains(it))
                && !text.contains("${")
        );
    }
    assert_eq!(modules.len(), 2);
    // moto has neither access entries nor Pod Identity, so those are only planned.
    let planned = tofu("plan -no-color -var=eks=true")?;
    assert!(planned.contains("Plan: 3 to add") && planned.contains(" 0 to destroy"), "{planned}");
    tofu("destroy -auto-approve")?;
    assert_eq!(tofu("state list")?, "");
    Ok(())
}
