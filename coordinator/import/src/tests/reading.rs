use serde::Deserialize;
use serde_json::json;

use super::*;

const V1: &str = example!("karpenter/v1.yaml");

#[test]
fn the_ways_that_people_save_a_file_change_nothing() {
    let clean = import("a.yaml", V1).yaml;
    for untidy in [
        V1.replace('\n', "\r\n"),
        format!("\u{feff}{V1}"),
        V1.replace('\n', "\t\n"),
        format!("---\n# nothing\n---\n{V1}---\n"),
        V1.replace("weight: 10", "weight: '10'")
            .replace("cpu: 200", "cpu: \"200\"")
            .replace("[\"4\"]", "[4]"),
        V1.replace("encrypted: true", "encrypted: \"True\""),
        V1.replacen("    - tags:", "    - &term\n      tags:", 1).replace(
            "Terms:\n    - tags:\n        karpenter.sh/discovery: ${CLUSTER_NAME}",
            "Terms:\n    - <<: *term",
        ),
    ] {
        assert_eq!(import("a.yaml", &untidy).yaml, clean, "{untidy}");
    }
}

#[test]
fn a_repeated_key_takes_its_last_value_with_a_warning() {
    let imported = import("a.yaml", &V1.replace("  weight: 10", "  weight: 10\n  weight: 20"));
    assert_eq!(imported.pool("general")["weight"], 20);
    imported.says("a.yaml:30: warning: weight is repeated from line 29");
}

#[test]
fn a_template_is_refused_as_a_template_however_it_breaks_the_yaml() {
    for (from, to, words) in [
        (
            "[c, m]",
            "{{- toYaml .Values.kinds | nindent 8 }}",
            "a.yaml:22: this is an unrendered Helm",
        ),
        ("team: shop", "team: {{ .Values.team }}", "a.yaml:10: this is an unrendered Helm"),
        ("team: shop", "team: \"{{ .Values.team }}\"", "unrendered Helm"),
        ("team: shop", "\"{{ .Values.key }}\": shop", "unrendered Helm"),
        (
            "  weight: 10",
            "  {{- if .Values.heavy }}\n  weight: 10\n  {{- end }}",
            "unrendered Helm",
        ),
        ("  weight: 10", "%{ if heavy }\n  weight: 10\n%{ endif }", "unrendered Terraform"),
    ] {
        has(&faults("a.yaml", &V1.replace(from, to)), words);
    }
}

#[test]
fn user_data_and_values_that_look_like_other_types_come_through_as_they_are() {
    let script = "  lead\n\ttab  \n{{ ds.meta_data }} ${HOME} é\n\n";
    let tags = json!({"a": "on", "b": "0644", "c": "1e3", "d": "", "e": "null", "f": "x: y # z", "g": "012345678901"});
    let imported =
        import("a.yaml", &format!("{V1}  userData: {}\n  tags: {tags}\n", json!(script)));
    assert_eq!(imported.class("general")["userData"], script);
    assert_eq!(imported.class("general")["tags"], tags);
}

#[test]
fn placeholders_pass_through_in_fields_of_any_type() {
    let text = V1
        .replace("[c, m]", "[${A}, <<B>>]")
        .replace("[\"4\"]", "[$C]")
        .replace("weight: 10", "weight: ${D}")
        .replace("60Gi", "${E}Gi");
    let loaded = read_all(&[("a.yaml", &text)]);
    let names: Vec<_> = loaded.placeholders().into_iter().collect();
    assert_eq!(names.join(" "), "$C ${A} ${CLUSTER_NAME} ${D} ${E} ${NODE_ROLE} <<B>>");
    assert_eq!(loaded.pools[0].spec.weight, None);
    let yaml = import("a.yaml", &text).yaml;
    // Filled in with digits, the first must be a number and the second text.
    has(&yaml, "weight: ${D}\n");
    has(&yaml, "- \"$C\"\n");
}

#[test]
fn input_past_a_limit_is_refused_by_that_limit() {
    let doubling = |line: fn(usize) -> String| (1..40).map(line).collect::<String>();
    let aliases = doubling(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let locals = doubling(|n| format!("a{n} = \"${{local.a{0}}}${{local.a{0}}}\"\n", n - 1));
    let group = "resource \"kops_instance_group\" \"a\"";
    for (name, text, words) in [
        ("a.yaml", "[".repeat(100_000), "nested more than 100 deep"),
        ("a.yaml", "- ".repeat(100_000), "nested more than 100 deep"),
        ("a.yaml", format!("a0: &a0 x\n{aliases}"), "aliases expand to more than 64 MiB"),
        ("a.yaml", " ".repeat(crate::MAX_FILE_BYTES + 1), "larger than 64 MiB"),
        ("a.tf", format!("locals {{\na = {}", "(".repeat(100_000)), "nesting depth"),
        (
            "a.tf",
            format!("locals {{\na0 = \"x\"\n{locals}}}\n{group} {{\nname = local.a39\n}}\n"),
            "more than 256 MiB",
        ),
        ("a.tf", format!("{group} {{\ncount = 1000000\n}}\n"), "the limit is 1000"),
    ] {
        has(&faults(name, &text), words);
    }
}

#[test]
fn no_file_with_a_line_left_out_or_cut_short_causes_a_panic_or_an_unplaced_fault() {
    for (name, text) in [
        ("a.yaml", example!("karpenter/v1alpha5.yaml")),
        ("a.yaml", example!("kops/cluster.yaml")),
        ("a.tf", example!("ocean/aks.tf")),
    ] {
        for line in text.lines() {
            let key_alone = line.split_inclusive([':', '=']).next().unwrap_or_default();
            for damaged in ["", key_alone, &format!("{key_alone} [[1]]")] {
                let found = faults(name, &text.replacen(line, damaged, 1));
                assert!(
                    found.lines().all(|it| it.starts_with(&format!("{name}:"))),
                    "{line}: {found}"
                );
            }
        }
    }
}

#[test]
fn other_objects_are_taken_out_of_lists_and_decode_by_their_types() {
    #[derive(Debug, Deserialize, PartialEq)]
    struct Spec {
        replicas: Option<u32>,
        cpu: String,
    }
    #[derive(Deserialize)]
    struct Object {
        spec: Spec,
    }
    let list = "kind: List\napiVersion: v1\nitems:\n- apiVersion: apps/v1\n  kind: Deployment\n  spec:\n    cpu: 0.50\n    replicas: '3'\n";
    let decode = |text: &str| {
        read_all(&[("a.yaml", text)]).others[0]
            .decode::<Object>()
            .map(|it| it.spec)
            .map_err(|it| it.to_string())
    };
    assert_eq!(decode(list), Ok(Spec { replicas: Some(3), cpu: "0.50".into() }));
    has(
        &decode(&list.replace("'3'", "many")).unwrap_err(),
        "a.yaml:8: spec.replicas: \"many\" is not valid here",
    );
    has(&decode(&list.replace("replicas", "replica")).unwrap_err(), "did you mean replicas?");
}
