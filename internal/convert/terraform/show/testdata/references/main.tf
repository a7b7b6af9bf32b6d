# Each resource named exact_*, choice_* or open_* holds ids in its input, and its name says
# what can be told of them from the plan. The state after apply has the truth.
variable "zones" { default = ["a", "b", "c"] }
variable "table_of" { default = { a = { table = "b" }, b = { table = "b" }, c = { table = "a" } } }
variable "swapped" { default = { a = "b", b = "a" } }
variable "single" { default = false }

locals {
  hidden = terraform_data.lone.id
}

resource "terraform_data" "lone" {}
resource "terraform_data" "counted" { count = 3 }
resource "terraform_data" "pair" { count = 2 }
resource "terraform_data" "none" { count = 0 }
resource "terraform_data" "keyed" { for_each = toset(var.zones) }
resource "terraform_data" "odd" { for_each = toset(["a.b[0]", "say \"$${x}\"", "ünï"]) }

module "maker" { source = "./maker" }
module "makers" {
  source   = "./maker"
  for_each = toset(["a", "b"])
}
module "relay" {
  source = "./relay"
  value  = module.maker.ids
}
module "user" {
  source = "./user"
  one    = terraform_data.lone.id
  many   = module.relay.value
}
module "users" {
  source = "./user"
  count  = 2
  one    = terraform_data.pair[count.index].id
  many   = terraform_data.counted[*].id
}

resource "terraform_data" "exact_plain" { input = terraform_data.lone.id }
resource "terraform_data" "exact_indexed" { input = terraform_data.counted[2].id }
resource "terraform_data" "exact_splat" { input = terraform_data.counted[*].id }
resource "terraform_data" "exact_mixed" { input = concat([terraform_data.counted[0].id], terraform_data.counted[*].id, [terraform_data.keyed["b"].id]) }
resource "terraform_data" "exact_zero" { input = try(terraform_data.none[0].id, terraform_data.lone.id) }
resource "terraform_data" "exact_odd_key" { input = terraform_data.odd["say \"$${x}\""].id }
resource "terraform_data" "exact_output" { input = module.maker.id }
resource "terraform_data" "exact_output_item" { input = module.maker.ids[1] }
resource "terraform_data" "exact_module_key" { input = module.makers["b"].id }
resource "terraform_data" "exact_passed_on" { input = terraform_data.exact_plain.input }

resource "terraform_data" "exact_count" {
  count = 3
  input = terraform_data.counted[count.index].id
}
resource "terraform_data" "exact_element" {
  count = 2
  input = element(terraform_data.counted[*].id, count.index)
}
resource "terraform_data" "exact_each_value" {
  for_each = terraform_data.odd
  input    = each.value.id
}
resource "terraform_data" "exact_each_key" {
  for_each = terraform_data.keyed
  input    = terraform_data.keyed[each.key].id
}
resource "terraform_data" "exact_set" {
  for_each = toset(var.zones)
  input    = terraform_data.keyed[each.value].id
}
resource "terraform_data" "exact_literal_set" {
  for_each = toset(["a", "c"])
  input    = terraform_data.keyed[each.value].id
}
resource "terraform_data" "exact_looked_up" {
  for_each = var.table_of
  input    = terraform_data.keyed[each.value.table].id
}
resource "terraform_data" "exact_swapped" {
  for_each = var.swapped
  input    = terraform_data.keyed[each.value].id
}
resource "terraform_data" "exact_each_module" {
  for_each = module.makers
  input    = each.value.id
}

resource "terraform_data" "choice_wrapped" {
  count = 3
  input = element(terraform_data.pair[*].id, count.index)
}
resource "terraform_data" "choice_conditional_index" {
  count = 3
  input = element(terraform_data.counted[*].id, var.single ? 0 : count.index)
}
resource "terraform_data" "choice_conditional" { input = var.single ? terraform_data.lone.id : terraform_data.pair[1].id }
resource "terraform_data" "choice_filtered" { input = [for zone, t in terraform_data.keyed : t.id if zone != var.zones[0]] }
resource "terraform_data" "choice_unnamed_output" {
  for_each = toset(["a", "b"])
  input    = module.makers[each.key].id
}

resource "terraform_data" "open_local" { input = local.hidden }
resource "terraform_data" "open_partly" { input = [local.hidden, terraform_data.pair[0].id] }
resource "terraform_data" "open_computed" { input = terraform_data.exact_plain.output }
