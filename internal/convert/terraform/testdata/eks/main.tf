# The source of ../eks-plan.json. Planning it calls no API.
provider "aws" {
  region                      = "eu-west-1"
  access_key                  = "CANARY-access-key"
  secret_key                  = var.token
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
}

variable "token" {
  default   = "CANARY-token"
  sensitive = true
}

module "network" {
  source = "./network"
  zones  = ["eu-west-1a", "eu-west-1b"]
}

module "cluster" {
  source  = "./cluster"
  private = module.network.private_subnets
  edge    = module.network.public_subnets["eu-west-1a"]
  token   = var.token
}

resource "aws_ssm_parameter" "password" {
  name  = "/shop/password"
  type  = "SecureString"
  value = "CANARY-password"
}

output "token" {
  value     = var.token
  sensitive = true
}
