# A kOps cluster with one group of workers in each subnet.
locals {
  subnets = { a = "subnet-0a1", b = "subnet-0b2" }
}

resource "kops_cluster" "this" {
  name               = "shop.example.com"
  kubernetes_version = "1.33.2"

  dynamic "subnet" {
    for_each = local.subnets
    content {
      name = "private-${subnet.key}"
      id   = subnet.value
      type = "Private"
      zone = "us-east-1${subnet.key}"
    }
  }
}

resource "kops_instance_group" "workers" {
  for_each     = local.subnets
  cluster_name = kops_cluster.this.id
  name         = "workers-${each.key}"
  role         = "Node"
  image        = "ami-0123456789abcdef0"
  min_size     = 0
  max_size     = 6
  subnets      = ["private-${each.key}"]
  taints       = ["zone=${each.key}:PreferNoSchedule"]
  node_labels  = { cost_centre = "shop" }

  mixed_instances_policy {
    instances = ["c6i.xlarge", "c5.xlarge"]
    on_demand_above_base {
      value = 0
    }
  }

  warm_pool {
    min_size = 1
  }
}
