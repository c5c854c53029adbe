# A group on AKS, whose size filters become requirements on EC2.
module "reports" {
  source = "spotinst/ocean-aks-np-k8s-vng/spotinst"

  ocean_id       = "o-12345678"
  ocean_vng_name = "reports"
  node_max_count = 8

  spot_percentage      = 50
  fallback_to_ondemand = false

  vmsizes_filters_min_vcpu       = 4
  vmsizes_filters_max_memory_gib = 32
  vmsizes_filters_architectures  = ["X86_64"]
  vmsizes_filters_series         = ["Ds v4", "Es v5"]

  os_sku             = "AzureLinux"
  os_disk_size_gb    = 64
  os_disk_type       = "Managed"
  availability_zones = ["1", "2"]
  max_pods_per_node  = 40

  labels = { team = "finance" }
  taints = [{ key = "reports", value = "true", effect = "NoSchedule" }]
}
