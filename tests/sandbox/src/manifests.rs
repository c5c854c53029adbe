//! The manifests that tests and benchmarks start from.

/// The class "default", which selects the sandbox's subnets, security group and role.
pub const NODE_CLASS: &str = "
apiVersion: drover.dev/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  role: node
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {drover.dev/discovery: sandbox}}]
  securityGroupSelectorTerms: [{tags: {drover.dev/discovery: sandbox}}]
";

/// A Deployment whose pods have the label `app=NAME` and request `cpu`. The text ends inside the
/// pod's `spec`, so lines indented by six spaces can be added to it.
pub fn deployment(name: &str, replicas: u32, cpu: &str) -> String {
    format!(
        "
apiVersion: apps/v1
kind: Deployment
metadata: {{name: {name}}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec:
      containers: [{{name: main, image: example.invalid/app, resources: {{requests: {{cpu: '{cpu}'}}}}}}]
"
    )
}
