variable "cluster_name" {
  description = "terraform-aws-eks's output of the same name."
  type        = string
}

variable "eks" {
  description = "Whether it is an EKS cluster. If not, nothing is registered with EKS, so give irsa."
  type        = bool
  default     = true
}

variable "node_security_group_id" {
  description = "The group of the coordinator's pods and of drover's nodes. The agents' port is opened within it."
  type        = string
}

variable "agent_security_group_ids" {
  description = "Other groups that drover's nodes are in, by names of your choice. The port is opened to them too."
  type        = map(string)
  default     = {}
}

variable "cluster_ip_family" {
  description = "With ipv6, the nodes' role may assign IPv6 addresses."
  type        = string
  default     = "ipv4"
  validation {
    condition     = contains(["ipv4", "ipv6"], var.cluster_ip_family)
    error_message = "Write ipv4 or ipv6."
  }
}

variable "namespace" {
  description = "Where the chart is installed."
  type        = string
  default     = "drover"
}

variable "irsa" {
  description = "For IRSA, terraform-aws-eks's oidc_provider and oidc_provider_arn. Without it, Pod Identity is used."
  type        = object({ oidc_provider = string, oidc_provider_arn = string })
  default     = null
}

variable "kms_key_arns" {
  description = "Your own keys that encrypt the nodes' volumes or images, the account's default key for EBS included."
  type        = list(string)
  default     = []
  validation {
    condition     = alltrue([for arn in var.kms_key_arns : can(regex("^arn:[a-z-]+:kms:[^:]+:[0-9]{12}:key/", arn))])
    error_message = "Give the ARNs of keys, as IAM does not match a key by its alias or its id."
  }
}

variable "other_node_role_arns" {
  description = "Roles that nodes may run with, besides the one made here. Attach node_policy_arn to each."
  type        = list(string)
  default     = []
}

variable "image_parameter_path" {
  description = "What the names of your own SSM parameters for images start with."
  type        = string
  default     = "/drover/"
}

variable "ssm_access" {
  description = "Whether Session Manager can reach the nodes. Their role can then also read SSM parameters."
  type        = bool
  default     = true
}

variable "tags" {
  description = "For the queue, the rules, the roles and the policies."
  type        = map(string)
  default     = {}
}
