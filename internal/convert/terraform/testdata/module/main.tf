# The variables of terraform-google-modules/kubernetes-engine/google that are rendered, with their types and defaults.
variable "name" { type = string }
variable "subnetwork" { type = string }
variable "description" { default = "" }
variable "stack_type" { default = "IPV4" }
variable "datapath_provider" { default = "DATAPATH_PROVIDER_UNSPECIFIED" }

variable "network_policy" {
  type    = bool
  default = false
}
variable "configure_ip_masq" {
  type    = bool
  default = false
}
variable "disable_default_snat" {
  type    = bool
  default = false
}
variable "ip_masq_link_local" {
  type    = bool
  default = false
}
variable "non_masquerade_cidrs" {
  type    = list(string)
  default = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"]
}
variable "default_max_pods_per_node" {
  type    = number
  default = 110
}

output "seen" {
  value = {
    name          = var.name
    description   = var.description
    networkPolicy = var.network_policy
    noSNAT        = var.disable_default_snat
    maxPods       = var.default_max_pods_per_node
    config        = var.configure_ip_masq ? jsonencode({ nonMasqueradeCIDRs = var.non_masquerade_cidrs, masqLinkLocal = var.ip_masq_link_local }) : ""
  }
}
