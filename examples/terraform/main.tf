# An EKS cluster whose pods reach a database in a peered VPC. The JSON files are its plans, with
# external_snat false (before.json) and true (after.json). It is for planning only, which calls no API.
provider "aws" {
  region                      = "eu-west-1"
  access_key                  = "none"
  secret_key                  = "none"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
}

variable "external_snat" {
  description = "Pods keep their own addresses beyond the VPC."
  default     = false
}

resource "aws_vpc" "shop" {
  cidr_block = "10.0.0.0/16"
}

resource "aws_subnet" "public" {
  count                   = 2
  vpc_id                  = aws_vpc.shop.id
  availability_zone       = ["eu-west-1a", "eu-west-1b"][count.index]
  cidr_block              = "10.0.${16 * count.index}.0/20"
  map_public_ip_on_launch = true
}

resource "aws_internet_gateway" "shop" {
  vpc_id = aws_vpc.shop.id
}

resource "aws_route" "internet" {
  route_table_id         = aws_vpc.shop.main_route_table_id
  destination_cidr_block = "0.0.0.0/0"
  gateway_id             = aws_internet_gateway.shop.id
}

resource "aws_route" "database" {
  route_table_id            = aws_vpc.shop.main_route_table_id
  destination_cidr_block    = "10.9.0.0/16"
  vpc_peering_connection_id = aws_vpc_peering_connection.database.id
}

resource "aws_vpc_peering_connection" "database" {
  vpc_id      = aws_vpc.shop.id
  peer_vpc_id = "vpc-0123456789abcdef0"
}

resource "aws_eks_cluster" "shop" {
  name     = "shop"
  role_arn = "arn:aws:iam::123456789012:role/cluster"
  vpc_config {
    subnet_ids = aws_subnet.public[*].id
  }
}

resource "aws_eks_addon" "cni" {
  cluster_name         = aws_eks_cluster.shop.name
  addon_name           = "vpc-cni"
  configuration_values = jsonencode({ env = { AWS_VPC_K8S_CNI_EXTERNALSNAT = tostring(var.external_snat) } })
}

resource "aws_eks_node_group" "workers" {
  cluster_name    = aws_eks_cluster.shop.name
  node_group_name = "workers"
  node_role_arn   = "arn:aws:iam::123456789012:role/node"
  subnet_ids      = aws_subnet.public[*].id
  instance_types  = ["m5.large"]
  scaling_config {
    min_size     = 2
    desired_size = 2
    max_size     = 6
  }
}
