variable "private" { type = list(string) }
variable "edge" { type = string }
variable "token" { type = string }

resource "aws_eks_cluster" "this" {
  name     = "shop"
  role_arn = "arn:aws:iam::123456789012:role/cluster"
  vpc_config {
    subnet_ids              = var.private
    endpoint_private_access = true
  }
  kubernetes_network_config {
    service_ipv4_cidr = "172.21.0.0/16"
  }
}

resource "aws_eks_addon" "cni" {
  cluster_name = aws_eks_cluster.this.id
  addon_name   = "vpc-cni"
  configuration_values = jsonencode({
    env = { AWS_VPC_K8S_CNI_EXTERNALSNAT = "true", ADDITIONAL_ENI_TAGS = "CANARY-env" }
  })
}

resource "aws_eks_node_group" "workers" {
  cluster_name    = aws_eks_cluster.this.name
  node_group_name = "workers"
  node_role_arn   = "arn:aws:iam::123456789012:role/node"
  subnet_ids      = var.private
  instance_types  = ["m5.large"]
  scaling_config {
    min_size     = 2
    desired_size = 2
    max_size     = 6
  }
}

resource "aws_launch_template" "edge" {
  image_id      = "ami-0123456789abcdef0"
  instance_type = "c5.xlarge"
  user_data = base64encode(<<-EOT
    #!/bin/bash
    export TOKEN=${var.token}
    /etc/eks/bootstrap.sh shop --b64-cluster-ca CANARY-ca --apiserver-endpoint https://CANARY.example.com
  EOT
  )
  metadata_options {
    http_put_response_hop_limit = 1
  }
}

resource "aws_eks_node_group" "edge" {
  cluster_name    = aws_eks_cluster.this.name
  node_group_name = "edge"
  node_role_arn   = "arn:aws:iam::123456789012:role/node"
  subnet_ids      = [var.edge]
  launch_template {
    id      = aws_launch_template.edge.id
    version = aws_launch_template.edge.latest_version
  }
  scaling_config {
    min_size     = 2
    desired_size = 2
    max_size     = 2
  }
}
