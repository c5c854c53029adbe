data "aws_caller_identity" "this" {}
data "aws_partition" "this" {}
data "aws_region" "this" {}

locals {
  # IAM and EventBridge take short prefixes, and SQS takes no dot.
  prefix = "drover-${substr(replace(var.cluster_name, ".", "-"), 0, 18)}-"

  # The CloudFormation template is the one list of permissions and events. This file is made from it.
  shared = jsondecode(templatefile("${path.module}/shared.json.tftpl", {
    AccountId          = data.aws_caller_identity.this.account_id
    ClusterName        = var.cluster_name
    ImageParameterPath = var.image_parameter_path
    Partition          = data.aws_partition.this.partition
    QueueArn           = aws_sqs_queue.this.arn
    Region             = data.aws_region.this.region
    URLSuffix          = data.aws_partition.this.dns_suffix
    KmsKeyArns         = jsonencode(var.kms_key_arns)
    NodeRoleArns       = jsonencode(concat([aws_iam_role.node.arn], var.other_node_role_arns))
  }))
}

resource "aws_sqs_queue" "this" {
  name_prefix               = local.prefix
  message_retention_seconds = 3600
  sqs_managed_sse_enabled   = true
  tags                      = var.tags
}

# Whoever can write to the queue can have a node drained.
resource "aws_sqs_queue_policy" "this" {
  queue_url = aws_sqs_queue.this.url
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect    = "Allow"
        Principal = { Service = "events.amazonaws.com" }
        Action    = "sqs:SendMessage"
        Resource  = aws_sqs_queue.this.arn
        Condition = { ArnEquals = { "aws:SourceArn" = [for rule in aws_cloudwatch_event_rule.this : rule.arn] } }
      },
      {
        Effect    = "Deny"
        Principal = "*"
        Action    = "sqs:*"
        Resource  = aws_sqs_queue.this.arn
        Condition = { Bool = { "aws:SecureTransport" = "false" } }
      },
    ]
  })
}

resource "aws_cloudwatch_event_rule" "this" {
  for_each      = toset(["WarningRule", "StateRule", "HealthRule"])
  name_prefix   = "${local.prefix}${each.key}"
  event_pattern = jsonencode(local.shared[each.key])
  tags          = var.tags
}

resource "aws_cloudwatch_event_target" "this" {
  for_each  = aws_cloudwatch_event_rule.this
  rule      = each.value.name
  target_id = "queue"
  arn       = aws_sqs_queue.this.arn
}

# terraform-aws-eks opens only TCP and DNS between nodes.
resource "aws_vpc_security_group_ingress_rule" "agents" {
  for_each                     = merge(var.agent_security_group_ids, { "(own)" = var.node_security_group_id })
  description                  = "drover: agents to the coordinator"
  security_group_id            = var.node_security_group_id
  referenced_security_group_id = each.value
  ip_protocol                  = "udp"
  from_port                    = 7443
  to_port                      = 7443
}
