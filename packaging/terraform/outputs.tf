output "chart_values" {
  description = "The chart's values, but for its image, as YAML."
  value = yamlencode({
    clusterName    = var.cluster_name
    queueUrl       = aws_sqs_queue.this.url
    ipv6           = var.cluster_ip_family == "ipv6"
    serviceAccount = { annotations = var.irsa == null ? {} : { "eks.amazonaws.com/role-arn" = aws_iam_role.coordinator.arn } }
  })
}

output "node_role" {
  description = "An EC2NodeClass's spec.role."
  value       = aws_iam_role.node.name
}

output "node_policy_arn" {
  description = "Attach it to each of other_node_role_arns."
  value       = aws_iam_policy.node.arn
}
