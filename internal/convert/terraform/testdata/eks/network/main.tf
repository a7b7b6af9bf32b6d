variable "zones" { type = list(string) }

locals {
  vpc_id = aws_vpc.this.id
}

resource "aws_vpc" "this" {
  cidr_block = "10.0.0.0/16"
  tags       = { Name = "shop", Owner = "CANARY-tag" }
}

resource "aws_internet_gateway" "this" {
  vpc_id = local.vpc_id
}

resource "aws_subnet" "public" {
  for_each                = toset(var.zones)
  vpc_id                  = local.vpc_id
  availability_zone       = each.key
  cidr_block              = cidrsubnet("10.0.0.0/20", 4, index(var.zones, each.key))
  map_public_ip_on_launch = true
}

resource "aws_subnet" "private" {
  count             = length(var.zones)
  vpc_id            = local.vpc_id
  availability_zone = var.zones[count.index]
  cidr_block        = cidrsubnet("10.0.0.0/16", 4, count.index + 1)
}

resource "aws_subnet" "database" {
  vpc_id     = aws_vpc.this.id
  cidr_block = "10.0.200.0/24"
  tags       = { Name = "db" }
}

resource "aws_route_table" "public" {
  vpc_id = local.vpc_id
  route {
    cidr_block = "0.0.0.0/0"
    gateway_id = aws_internet_gateway.this.id
  }
  route {
    cidr_block         = "192.168.0.0/16"
    transit_gateway_id = "tgw-0123456789abcdef0"
  }
}

resource "aws_route_table_association" "public" {
  for_each       = aws_subnet.public
  subnet_id      = each.value.id
  route_table_id = aws_route_table.public.id
}

resource "aws_nat_gateway" "this" {
  allocation_id = "eipalloc-0123456789abcdef0"
  subnet_id     = aws_subnet.public["eu-west-1a"].id
}

resource "aws_route_table" "private" {
  count  = length(var.zones)
  vpc_id = local.vpc_id
}

resource "aws_route" "nat" {
  count                  = length(var.zones)
  route_table_id         = element(aws_route_table.private[*].id, count.index)
  destination_cidr_block = "0.0.0.0/0"
  nat_gateway_id         = aws_nat_gateway.this.id
}

resource "aws_route_table_association" "private" {
  count          = length(var.zones)
  subnet_id      = aws_subnet.private[count.index].id
  route_table_id = aws_route_table.private[count.index].id
}

resource "aws_vpc" "tools" {
  cidr_block = "10.9.0.0/16"
}

resource "aws_vpc_peering_connection" "tools" {
  vpc_id      = aws_vpc.this.id
  peer_vpc_id = aws_vpc.tools.id
}

resource "aws_route" "to_tools" {
  route_table_id            = aws_route_table.private[0].id
  destination_cidr_block    = aws_vpc.tools.cidr_block
  vpc_peering_connection_id = aws_vpc_peering_connection.tools.id
}

resource "aws_route" "from_tools" {
  route_table_id            = aws_vpc.tools.main_route_table_id
  destination_cidr_block    = aws_vpc.this.cidr_block
  vpc_peering_connection_id = aws_vpc_peering_connection.tools.id
}

resource "aws_vpc_endpoint" "s3" {
  vpc_id          = aws_vpc.this.id
  service_name    = "com.amazonaws.eu-west-1.s3"
  route_table_ids = aws_route_table.private[*].id
}

resource "aws_vpc_endpoint" "sts" {
  vpc_id              = local.vpc_id
  service_name        = "com.amazonaws.eu-west-1.sts"
  vpc_endpoint_type   = "Interface"
  private_dns_enabled = true
  subnet_ids          = [aws_subnet.private[1].id]
}

output "private_subnets" { value = aws_subnet.private[*].id }
output "public_subnets" { value = { for zone, subnet in aws_subnet.public : zone => subnet.id } }
