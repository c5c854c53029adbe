resource "aws_iam_role" "node" {
  name_prefix = "${local.prefix}node-"
  tags        = var.tags
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = { Service = "ec2.${data.aws_partition.this.dns_suffix}" }
      Action    = "sts:AssumeRole"
    }]
  })
}

resource "aws_iam_policy" "node" {
  name_prefix = "${local.prefix}node-"
  description = "What drover-agent calls."
  policy      = jsonencode(local.shared.NodePolicy)
  tags        = var.tags
}

resource "aws_iam_role_policy_attachment" "node" {
  role       = aws_iam_role.node.name
  policy_arn = aws_iam_policy.node.arn
}

resource "aws_iam_role_policy_attachment" "node_managed" {
  for_each = toset(compact([
    "AmazonEKSWorkerNodePolicy",
    "AmazonEC2ContainerRegistryPullOnly",
    var.cluster_ip_family == "ipv4" ? "AmazonEKS_CNI_Policy" : "",
    var.ssm_access ? "AmazonSSMManagedInstanceCore" : "",
  ]))
  role       = aws_iam_role.node.name
  policy_arn = "arn:${data.aws_partition.this.partition}:iam::aws:policy/${each.key}"
}

resource "aws_iam_role_policy" "node_ipv6" {
  count  = var.cluster_ip_family == "ipv6" ? 1 : 0
  name   = "cni-ipv6"
  role   = aws_iam_role.node.name
  policy = jsonencode(local.shared.CniIpv6Policy)
}

resource "aws_eks_access_entry" "node" {
  count         = var.eks ? 1 : 0
  cluster_name  = var.cluster_name
  principal_arn = aws_iam_role.node.arn
  type          = "EC2_LINUX"
}
