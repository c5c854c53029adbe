# An Ocean cluster that is only a template, with groups made by for_each and by Spot's module.
variable "cluster_name" {}
variable "subnet_id" {}

variable "groups" {
  type = map(object({
    spot      = optional(number, 100)
    max_nodes = number
    taints    = optional(list(string), [])
  }))
  default = {
    web   = { spot = 70, max_nodes = 20 }
    batch = { max_nodes = 50, taints = ["batch"] }
  }
}

locals {
  tags = merge({ owner = "platform" }, { Name = "${var.cluster_name}-node" })
}

resource "spotinst_ocean_aws" "this" {
  name                 = var.cluster_name
  controller_id        = var.cluster_name
  use_as_template_only = true
  subnet_ids           = [var.subnet_id]
  iam_instance_profile = "arn:aws:iam::111122223333:instance-profile/node"
  root_volume_size     = 40

  filters {
    min_vcpu         = 2
    max_memory_gib   = 64
    max_gpu          = 0
    include_families = ["c*", "m*"]
  }

  dynamic "tags" {
    for_each = local.tags
    content {
      key   = tags.key
      value = tags.value
    }
  }

  update_policy {
    should_roll = true
    roll_config {
      batch_size_percentage = 25
      respect_pdb           = true
    }
  }
}

resource "spotinst_ocean_aws_launch_spec" "group" {
  for_each = var.groups
  ocean_id = spotinst_ocean_aws.this.id
  name     = each.key

  strategy {
    spot_percentage = each.value.spot
  }

  resource_limits {
    max_instance_count = each.value.max_nodes
  }

  labels {
    key   = "group"
    value = each.key
  }

  dynamic "taints" {
    for_each = each.value.taints
    content {
      key    = taints.value
      value  = "true"
      effect = "NoSchedule"
    }
  }

  dynamic "autoscale_headrooms" {
    for_each = each.key == "web" ? [2] : []
    content {
      num_of_units    = autoscale_headrooms.value
      cpu_per_unit    = 512
      memory_per_unit = 1024
    }
  }
}

module "databases" {
  source = "spotinst/ocean-aws-k8s-vng/spotinst"

  ocean_id             = spotinst_ocean_aws.this.id
  name                 = "databases"
  instance_types       = ["r6i.xlarge", "r7i.xlarge"]
  preferred_spot_types = ["r7i.xlarge"]
  spot_percentage      = 0
  restrict_scale_down  = true
  taints               = [{ key = "database", value = "true", effect = "NoSchedule" }]
}
