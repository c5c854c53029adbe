//! Damaged files of each kind. Whatever imports must read back with no fault.

use drover_fuzz::fuzz_text;

use super::{example, faults, read_all};

fn imports(name: &str, text: &str) -> bool {
    let loaded = read_all(&[(name, text)]);
    let Some(yaml) = loaded.to_yaml().ok().filter(|_| loaded.faults.is_empty()) else {
        return false;
    };
    if loaded.names().next().is_some() {
        assert_eq!(faults("out.yaml", &yaml), "", "{yaml}");
    }
    true
}

#[test]
fn fuzz_yaml() {
    let samples = [
        example!("karpenter/v1.yaml"),
        example!("karpenter/v1beta1.yaml"),
        example!("karpenter/v1alpha5.yaml"),
        example!("karpenter/auto-mode.yaml"),
        example!("kops/cluster.yaml"),
    ];
    fuzz_text(200, &samples, |text| imports("in.yaml", text));
}

#[test]
fn fuzz_terraform() {
    let samples =
        [example!("ocean/main.tf"), example!("ocean/aks.tf"), example!("kops-terraform/main.tf")];
    fuzz_text(200, &samples, |text| imports("in.tf", text));
}
