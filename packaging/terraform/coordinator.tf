locals {
  pod_identity_trust = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "pods.eks.amazonaws.com" }
      Action    = ["sts:AssumeRole", "sts:TagSession"]
      Condition = { StringEquals = {
        "aws:RequestTag/eks-cluster-name"           = var.cluster_name
        "aws:RequestTag/kubernetes-namespace"       = var.namespace
        "aws:RequestTag/kubernetes-service-account" = "drover-coordinator"
      } }
    }]
  })
}

resource "aws_iam_role" "coordinator" {
  name_prefix = local.prefix
  tags        = var.tags
  assume_role_policy = var.irsa == null ? local.pod_identity_trust : jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Federated = var.irsa.oidc_provider_arn }
      Action    = "sts:AssumeRoleWithWebIdentity"
      Condition = { StringEquals = {
        "${var.irsa.oidc_provider}:aud" = "sts.amazonaws.com"
        "${var.irsa.oidc_provider}:sub" = "system:serviceaccount:${var.namespace}:drover-coordinator"
      } }
    }]
  })
}

resource "aws_iam_policy" "coordinator" {
  for_each = {
    CoordinatorPolicy = "What drover-coordinator calls. It can change only what carries its cluster's tag."
    CommandsPolicy    = "What drover-coordinator calls only for drover doctor and drover uninstall."
  }
  name_prefix = local.prefix
  description = each.value
  tags        = var.tags
  policy = jsonencode({
    Version = local.shared[each.key].Version
    # With no key, its statements have no resource.
    Statement = [for it in local.shared[each.key].Statement : it if length(it.Resource) > 0]
  })
}

resource "aws_iam_role_policy_attachment" "coordinator" {
  for_each   = aws_iam_policy.coordinator
  role       = aws_iam_role.coordinator.name
  policy_arn = each.value.arn
}

resource "aws_eks_pod_identity_association" "coordinator" {
  count           = var.eks && var.irsa == null ? 1 : 0
  cluster_name    = var.cluster_name
  namespace       = var.namespace
  service_account = "drover-coordinator"
  role_arn        = aws_iam_role.coordinator.arn
}
