use super::*;

const POOL: &str = "\
apiVersion: drover.dev/v1
kind: NodePool
metadata: {name: web}
spec:
  template:
    spec:
      nodeClassRef: {name: default}
";

#[test]
fn each_mistake_in_a_pool_has_its_line_its_field_and_a_fix() {
    for (added, fault) in [
        ("  limts: {cpu: 4}", "spec.limts: there is no such field; did you mean limits?"),
        ("  colour: red", "spec.colour: there is no such field; the fields here are"),
        (
            "  weight: 101",
            "spec.weight: \"101\" is not valid here; write a whole number from 1 to 100",
        ),
        ("  limits: {cpu: lots}", "spec.limits.cpu: \"lots\" is not valid here; write a quantity"),
        (
            "      expireAfter: 3 days",
            "spec.template.spec.expireAfter: \"3 days\" is not valid here; write Never, or a duration",
        ),
        ("      taints: [{key: a}]", "spec.template.spec.taints[0]: effect is missing"),
        (
            "      taints: [{key: a b, effect: NoSchedule}]",
            "spec.template.spec.taints[0].key: \"a b\" is not valid here; write a name",
        ),
        (
            "      requirements: [{key: a, operator: In}]",
            "spec.template.spec.requirements[0]: operator In needs at least one value",
        ),
        (
            "  disruption: {windows: [{schedule: often, duration: 1h}]}",
            "spec.disruption.windows[0].schedule: \"often\" is not a schedule",
        ),
    ] {
        has(&faults("a.yaml", &format!("{POOL}{added}\n")), &format!("a.yaml:8: {fault}"));
    }
}

#[test]
fn a_value_of_the_wrong_type_is_understood_but_known_to_be_refused() {
    let loaded = read_all(&[(
        "a.yaml",
        &format!(
            "{POOL}      requirements: [{{key: a, operator: Gt, values: [4]}}]\n  weight: '7'\n"
        ),
    )]);
    assert_eq!((loaded.faults.len(), loaded.pools[0].spec.weight), (0, Some(7)));
    has(
        &lines(&loaded.refusals),
        "values[0]: the API server refuses this type of value; put it in quotes",
    );
    has(
        &lines(&loaded.refusals),
        "spec.weight: the API server refuses this type of value; remove the quotes",
    );
}

#[test]
fn a_placeholder_hides_no_mistake_in_another_field() {
    let class =
        example!("karpenter/v1.yaml").replace("  role:", "  instanceProfile: mine\n  role:");
    has(&faults("a.yaml", &class), "set role or instanceProfile, not both");
    has(
        &faults("a.yaml", &example!("karpenter/v1.yaml").replace("60Gi", "60")),
        "volumeSize: give 1Gi to 64Ti",
    );
}

#[test]
fn of_two_objects_with_one_name_the_later_stays() {
    let imported = import_all(&[("a.yaml", POOL), ("b.yaml", &format!("{POOL}  weight: 2\n"))]);
    assert_eq!((imported.pools(), &imported.pool("web")["weight"]), (vec!["web"], &2.into()));
    imported.says("b.yaml:1: warning: this NodePool web replaces the one at a.yaml:1");
}

#[test]
fn a_class_whose_nodes_would_not_open_is_refused_or_remarked_on() {
    let class = |name: &str, more: &str| {
        let spec = "role: node, amiSelectorTerms: [{alias: al2023@latest}], subnetSelectorTerms: [{id: subnet-1}]";
        let text = format!(
            "{{apiVersion: drover.dev/v1, kind: EC2NodeClass, metadata: {{name: {name}}}, spec: {{{spec}, {more}}}}}"
        );
        read_all(&[("a.yaml", &text)])
    };
    assert!(lines(&class(&"a".repeat(64), "").faults).contains("metadata.name"));
    assert!(lines(&class("a", "agent: {settings: {drian: {}}}").faults).contains("drian"));
    assert_eq!(lines(&class("a", "agent: {settings: {dry_run: TRUE}}").faults), "");
    let plain = class("a", "");
    assert!(plain.faults.is_empty() && plain.warnings.is_empty());
    assert_eq!(lines(&class("a", "agent: {enabled: false}").warnings), "");
}

#[test]
fn a_pool_whose_nodes_could_never_join_is_refused() {
    for (field, said) in [
        ("requirements: [{key: a b, operator: Exists}]", "a label's name"),
        (
            "requirements: [{key: kubernetes.io/arch, operator: In, values: [x86_64]}]",
            "write amd64 or arm64",
        ),
        (
            "taints: [{key: a, effect: NoSchedule}], startupTaints: [{key: a, effect: NoSchedule}]",
            "two taints",
        ),
    ] {
        let pool = format!(
            "{{apiVersion: drover.dev/v1, kind: NodePool, metadata: {{name: a}}, spec: {{template: {{spec: {{nodeClassRef: {{name: a}}, {field}}}}}}}}}"
        );
        assert!(faults("pool.yaml", &pool).contains(said), "{field}");
    }
}

#[test]
fn a_selector_with_empty_values_is_not_replaced_by_a_default() {
    for (kind, selector) in [
        ("v1, kind: EC2NodeClass", "amiSelectorTerms: [{id: ''}]"),
        ("v1, kind: EC2NodeClass", "securityGroupSelectorTerms: [{tags: {a: }}]"),
        ("v1alpha1, kind: AWSNodeTemplate", "subnetSelector: {aws-ids: ''}"),
    ] {
        let class = format!(
            "{{apiVersion: karpenter.k8s.aws/{kind}, metadata: {{name: a}}, spec: {{amiFamily: AL2023, {selector}}}}}"
        );
        assert!(faults("class.yaml", &class).contains("values are empty"), "{selector}");
    }
}
