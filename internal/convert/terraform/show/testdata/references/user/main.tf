variable "one" {}
variable "many" {}

resource "terraform_data" "exact_variable" { input = var.one }
resource "terraform_data" "exact_list" { input = var.many }
resource "terraform_data" "exact_item" {
  count = 2
  input = var.many[count.index]
}
