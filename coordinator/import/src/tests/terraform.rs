use serde_json::json;

use super::*;

/// The value of an expression, as the user data of a group.
fn evaluate(expression: &str) -> String {
    let text = format!(
        r#"
variable "given" {{ default = {{ a = [1, 2], b = "x" }} }}
variable "open" {{}}
locals {{ ring = local.ring }}
resource "aws_iam_role" "node" {{ name = "role-${{var.given.b}}" }}
resource "spotinst_ocean_aws_launch_spec" "a" {{
  user_data = "=${{{expression}}}"
}}
"#
    );
    import("a.tf", &text).class("a")["userData"].as_str().unwrap()[1..].to_owned()
}

#[test]
fn expressions_have_their_values_and_the_unknown_is_named() {
    for (expression, value) in [
        ("var.given.a[1] * 3 + 1", "7"),
        ("var.given.b == \"x\" && !false ? \"yes\" : \"no\"", "yes"),
        ("try(var.given.missing, \"other\")", "other"),
        ("lookup(var.given, \"c\", \"none\")", "none"),
        ("join(\"+\", [for i, n in var.given.a : \"${i}:${n}\" if n > 0])", "0:1+1:2"),
        ("jsonencode({for n in [1, 2, 3] : \"k${n % 2}\" => n...})", r#"{"k0":[2],"k1":[1,3]}"#),
        ("join(\",\", flatten([{ v = [\"p\"] }, { v = [\"q\"] }][*].v))", "p,q"),
        ("coalesce(null, \"\", upper(\"z\"))", "Z"),
        ("format(\"%s-%d\", var.open, length(range(4)))", "${OPEN}-4"),
        ("\"%{for n in var.given.a}%{if n > 1}big%{else}small%{endif} %{endfor}\"", "small big "),
        ("aws_iam_role.node.name", "role-x"),
        ("data.aws_ami.eks.id", "${DATA_AWS_AMI_EKS_ID}"),
        ("module.vpc.subnets[0]", "${MODULE_VPC_SUBNETS_0}"),
        ("var.open ? 1 : 2", "${A_USER_DATA}"),
        ("false && var.open", "false"),
        ("file(\"boot.sh\")", "${A_USER_DATA}"),
        ("local.ring", "${LOCAL_RING}"),
    ] {
        assert_eq!(evaluate(expression), value, "{expression}");
    }
}

#[test]
fn a_local_module_is_read_with_the_values_of_its_caller() {
    let inner = "variable \"size\" { default = 1 }\nvariable \"name\" {}\nresource \"kops_instance_group\" \"a\" {\nname = var.name\nmax_size = var.size\n}\n";
    let outer = "variable \"size\" { default = 2 }\nmodule \"m\" {\nsource = \"./modules/group\"\ncount = 2\nname = \"g${count.index}\"\nsize = var.size\n}\n";
    let imported = import_all(&[
        ("./main.tf", outer),
        ("modules/group/main.tf", inner),
        ("prod.tfvars", "size = 7"),
    ]);
    assert_eq!(
        (imported.pools(), &imported.pool("g1")["limits"]["nodes"]),
        (vec!["g0", "g1"], &json!("7"))
    );
}

#[test]
fn a_heredoc_loses_only_the_indentation_that_all_its_lines_have() {
    for (heredoc, script) in [
        ("<<-END\n#!/bin/sh\nif ${var.a}\n  then b\n  END", "#!/bin/sh\nif ${A}\n  then b\n"),
        ("<<-END\n  if ${var.a}\n\n    then b\n  END", "if ${A}\n\n  then b\n"),
        ("<<END\ncat <<-X\na\nX\nEND", "cat <<-X\na\nX\n"),
    ] {
        let text = format!(
            "resource \"spotinst_ocean_aws_launch_spec\" \"a\" {{\nuser_data = {heredoc}\n}}\n"
        );
        assert_eq!(import("a.tf", &text).class("a")["userData"], script);
    }
}

#[test]
fn what_cannot_be_expanded_is_said() {
    let text = "resource \"spotinst_ocean_aws_launch_spec\" \"a\" {\nfor_each = var.groups\ndynamic \"taints\" {\nfor_each = var.taints\ncontent {}\n}\n}\n";
    let imported = import("a.tf", text);
    imported.says("a.tf:1: spotinst_ocean_aws_launch_spec.a: its for_each is not known here");
    imported.says("a.tf:3: spotinst_ocean_aws_launch_spec.a.taints[0]: not carried over: its value is not known here");
}

#[test]
fn state_and_plans_give_what_the_configuration_does() {
    let values = json!({
        "id": "ols-1", "name": "a", "image_id": "", "root_volume_size": 0, "restrict_scale_down": false, "taints": [], "reserved_enis": 0,
        "labels": [{"key": "team", "value": "shop"}], "strategy": [{"spot_percentage": -1, "draining_timeout": 0}],
        "resource_limits": [{"max_instance_count": 5, "min_instance_count": -1}],
    });
    let resource = json!({"mode": "managed", "type": "spotinst_ocean_aws_launch_spec", "name": "a", "values": values});
    let root = json!({"root_module": {"child_modules": [{"resources": [resource]}]}});
    let raw = json!([{"mode": "managed", "type": resource["type"], "name": "a", "instances": [{"attributes": values}]}]);
    let hcl = "resource \"spotinst_ocean_aws_launch_spec\" \"a\" {\nlabels {\nkey = \"team\"\nvalue = \"shop\"\n}\nresource_limits { max_instance_count = 5 }\n}\n";
    for (key, value) in [("values", &root), ("planned_values", &root), ("resources", &raw)] {
        let imported =
            import("stdin", &json!({"terraform_version": "1.9.0", key: value}).to_string());
        assert_eq!(imported.yaml, import("a.tf", hcl).yaml);
        assert!(!imported.notes.contains("not carried over"), "{}", imported.notes);
    }
}

#[test]
fn karpenters_objects_are_found_inside_terraform() {
    let manifest = example!("karpenter/v1alpha5.yaml").replace("${", "${var.");
    let imported = import(
        "a.tf",
        &format!(
            "resource \"kubectl_manifest\" \"a\" {{\nyaml_body = <<-YAML\n{manifest}YAML\n}}\n"
        ),
    );
    assert_eq!(imported.yaml, import("a.yaml", example!("karpenter/v1alpha5.yaml")).yaml);
}

#[test]
fn the_limits_of_a_cluster_that_is_only_a_template_are_said_to_be_dropped() {
    let text = r#"
resource "spotinst_ocean_aws" "a" {
  use_as_template_only = true
  autoscaler {
    resource_limits { max_vcpu = 100 }
  }
}
resource "spotinst_ocean_aws_launch_spec" "b" { ocean_id = spotinst_ocean_aws.a.id }
"#;
    import("a.tf", text).says("limits on the whole cluster, as drover's are by pool (max_vcpu)");
}

#[test]
fn different_unknown_values_get_different_placeholders() {
    let text = r#"resource "kubernetes_manifest" "pool" {
  manifest = {
    apiVersion = "karpenter.sh/v1"
    kind = "NodePool"
    metadata = { name = "a" }
    spec = {
      limits = { cpu = module.m.n * 8, memory = module.m.n * 32 }
      template = { spec = { nodeClassRef = { name = "a" }, requirements = [{ key = "a", operator = "In", values = [lower(module.m.a), lower(module.m.b)] }] } }
    }
  }
}
"#;
    let found: Vec<_> = read_all(&[("a.tf", text)]).placeholders().into_iter().collect();
    assert_eq!(
        found,
        [
            "${POOL_MANIFEST_CPU}",
            "${POOL_MANIFEST_MEMORY}",
            "${POOL_MANIFEST_VALUES_V2}",
            "${POOL_MANIFEST_VALUES}"
        ]
    );
}

#[test]
fn the_json_syntax_imports_as_hcl_does() {
    let hcl = r#"variable "most" { default = 1 }
resource "spotinst_ocean_aws_launch_spec" "a" {
  name = lower("WEB")
  user_data = "echo \"$${HOME}\"\nexit"
  resource_limits { max_instance_count = var.most }
  dynamic "labels" {
    for_each = { team = "shop" }
    content {
      key = labels.key
      value = labels.value
    }
  }
}
"#;
    let labels = serde_json::json!({"for_each": {"team": "shop"}, "content": {"key": "${labels.key}", "value": "${labels.value}"}});
    let group = serde_json::json!({"//": "A comment.", "name": "${lower(\"WEB\")}", "user_data": "echo \"$${HOME}\"\nexit", "resource_limits": [{"max_instance_count": "${var.most}"}], "dynamic": {"labels": labels}});
    let json = serde_json::json!({"variable": {"most": {"type": "number", "default": 1}}, "resource": {"spotinst_ocean_aws_launch_spec": {"a": group}}});
    let wanted = import_all(&[("a.tf", hcl), ("a.tfvars", "most = 7")]);
    assert_eq!(wanted.pool("web")["limits"]["nodes"], "7");
    for text in [format!("{json}"), format!("{json:#}")] {
        assert_eq!(
            import_all(&[("a.tf.json", &text), ("a.tfvars.json", r#"{"most": 7}"#)]).objects,
            wanted.objects
        );
    }
}
